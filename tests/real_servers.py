"""Starting a server on loopback, and stopping it."""

import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serving(command, ready_url, log, environment=None):
    with log.open("w") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, env=environment)
    try:
        deadline = time.monotonic() + 120
        while True:
            try:
                urllib.request.urlopen(ready_url).close()
                break
            except OSError:
                assert process.poll() is None, log.read_text()
                assert time.monotonic() < deadline
                time.sleep(0.2)
        yield
    finally:
        process.terminate()
        process.wait()


@contextmanager
def llama_cpp(program, model, log, *more):
    """Gives its address."""
    port = free_port()
    flags = f"--host 127.0.0.1 --port {port} --ctx-size 1024 --alias m --threads 1".split()
    url = f"http://127.0.0.1:{port}"
    with serving([program, "--model", model, *flags, *more], f"{url}/health", log):
        yield url
