"""Timing things side by side, and printing each ratio against its target.

With `CLOCK=cpu` in the environment, `side_by_side` counts CPU time and not wall time. That is for a
machine with other work on it, and is fair only on one thread (`OMP_NUM_THREADS=1`).
"""

import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

COMMAND = Path(sys.executable).with_name("lmchoice")
CLOCK = os.environ.get("CLOCK", "wall")


def _cpu_seconds():
    spent = os.times()
    return time.process_time() + spent.children_user + spent.children_system


_now = {"wall": time.perf_counter, "cpu": _cpu_seconds}[CLOCK]


def conditions():
    """What a figure depends on, to be quoted with it."""
    import torch

    info = Path("/proc/cpuinfo")
    facts = dict(re.findall(r"(.*?)\s*: (.*)", info.read_text())) if info.exists() else {}
    return (
        f"{facts.get('model name', platform.processor())}, family {facts.get('cpu family')}, "
        f"{torch.backends.cpu.get_cpu_capability()}; oneDNN up to "
        f"{os.environ.get('ONEDNN_MAX_CPU_ISA', 'the same')}; torch {torch.__version__}; "
        f"threads: {torch.get_num_threads()}; {CLOCK} time"
    )


def side_by_side(contenders, rounds, clock=_now):
    """Median seconds for each function. They take turns, so that noise falls on all alike."""
    seconds = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, function in contenders.items():
            start = clock()
            function()
            seconds[name].append(clock() - start)
    return {name: statistics.median(values) for name, values in seconds.items()}


def watched(command):
    """Seconds and peak gigabytes of a program, from its start-up.

    Memory is watched, as the peak that the system reports for a child includes its parent's.
    """
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile() as said:
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=said)
        while process.poll() is None:
            time.sleep(0.02)
            peak = max(peak, process.memory_info().rss)
        if process.returncode:
            said.seek(0)
            raise RuntimeError(said.read().decode())
    return time.perf_counter() - start, peak / 1e9


def whole_cpu_seconds(command):
    """The CPU time of a program, from its start-up."""
    before = os.times()
    subprocess.run(command, check=True, capture_output=True)
    after = os.times()
    return sum(after[2:4]) - sum(before[2:4])


def measured(*arguments):
    """Seconds and peak gigabytes for one whole `lmchoice` command."""
    return watched([COMMAND, *arguments])


def timed(*arguments):
    return measured(*arguments)[0]


def verdict(what, value, unit, *, at_least=None, at_most=None):
    met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
    target = f">= {at_least}" if at_most is None else f"<= {at_most}"
    if None not in (at_least, at_most):
        target = f"{at_least} to {at_most}"
    print(f"{what:<72}{value:9.2f} {unit:<3} {target:<8} {'ok' if met else 'MISSED'}", flush=True)


def run_parts(**parts):
    """Those named on the command line, or all. Each is given a scratch folder."""
    print(conditions())
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or parts:
            parts[name](Path(folder))
