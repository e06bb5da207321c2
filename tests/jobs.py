"""Jobs for a cluster's workers, which must be able to import them."""

import os
import signal
import time
from pathlib import Path


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def meet(folder, name):
    """Wait until two processes are here at once."""
    Path(folder, str(os.getpid())).touch()
    deadline = time.monotonic() + 60
    while len(list(Path(folder).iterdir())) < 2 and time.monotonic() < deadline:
        time.sleep(0.02)
    return name, os.getpid()


def hang_on(machine, marker, result):
    """On that machine, never end. Elsewhere, end once a job hangs there."""
    import ray

    if ray.get_runtime_context().get_node_id() == machine:
        Path(marker).touch()
        time.sleep(600)
    deadline = time.monotonic() + 60
    while not Path(marker).exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    return result


class DiesOnce:
    """The first worker to finish any such job is killed before it can send the result."""

    def __init__(self, job, marker):
        self.job, self.marker = job, marker

    def __call__(self):
        result = self.job()
        try:
            Path(self.marker).mkdir()
        except FileExistsError:
            return result
        return die()
