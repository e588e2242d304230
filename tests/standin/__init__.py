"""An engine and a Hub that behave like the real ones, and fail on request."""

import contextlib
import itertools
import json
import os
import random
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

BIN = Path(__file__).parent / "bin"
"""With this folder on PATH, `vllm serve` and `sglang serve` start the stand-in."""


def entrypoint(engine="vllm"):
    """A recipe's `entrypoint` for the process runtime."""
    return [sys.executable, "-S", str(BIN / engine), "serve"]


def _own_ports():
    """Below those that the kernel hands out, and apart from the other test processes'.

    Any could take a port before the test has bound it. The gaps are for a rank's next ports.
    """
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw3").removeprefix("gw"))
    first = 12000 + worker % 4 * 2000
    ports = range(first, first + 2000, 16)
    return itertools.cycle(random.sample(ports, len(ports)))


_PORTS = _own_ports()


def free_port():
    for port in itertools.islice(_PORTS, 200):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError("no port is free for this test process")


def ask(url, body=None, *, key=None, timeout=30):
    """GET, or POST when there is a body, and return the JSON reply."""
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
    request = urllib.request.Request(url, None if body is None else json.dumps(body).encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=timeout) as reply:
        return json.load(reply)


def describe(url):
    """The head's version, pid, argv, env and model files, with every rank's under `ranks`."""
    return ask(url.removesuffix("/v1") + "/standin")


@contextlib.contextmanager
def running(*flags, engine="vllm", model="standin", env=None):
    """Run a single rank on loopback and yield its URL, without /v1."""
    port = free_port()
    target = [model] if engine == "vllm" else ["--model-path", model]
    argv = [*entrypoint(engine), *target, "--host", "127.0.0.1", "--port", str(port), *flags]
    with subprocess.Popen(argv, env=os.environ | (env or {})) as process:
        try:
            url = f"http://127.0.0.1:{port}"
            _wait_until_up(url, process)
            yield url
        finally:
            process.kill()


def _wait_until_up(url, process):
    while process.poll() is None:
        with contextlib.suppress(OSError):
            if describe(url)["state"] == "up":
                return
        time.sleep(0.05)
    raise RuntimeError(f"the stand-in exited with code {process.returncode}")
