"""The ways from the client to the backend: direct, through the gateway, and through smg."""

import contextlib
import dataclasses
import os
import re
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.gateway.backend import MODEL
from preheat.gateway.proxy import folder
from preheat.gateway.proxy.formats import Key, Keys, Route, Settings, dump, key_hash
from tests.lab.harness.system import wait_until
from tests.standin import ask, free_port

_HOST = "127.0.0.1"
_REPLICAS = 2
"""With one, a proxy need not look at the conversation to choose."""


@dataclasses.dataclass
class Server:
    """A process that takes the client's requests."""

    url: str
    pid: int
    key: str

    def cpu_seconds(self):
        """User and system time, of all its threads."""
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def resident_mb(self):
        kib = re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1]
        return round(int(kib) * 1024 / 1e6, 1)


@contextlib.contextmanager
def _running(name, argv, port, key, env=None):
    """Yields once it answers a request for the model."""
    url = f"http://{_HOST}:{port}"
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen([str(word) for word in argv], stdout=log, stderr=log, env=env) as process,
    ):

        def serves():
            if process.poll() is not None:
                log.seek(0)
                raise RuntimeError(f"{name} exited with code {process.returncode}:\n{log.read()[-4000:]}")
            with contextlib.suppress(OSError):
                return ask(f"{url}/v1/models", key=key)["data"]

        try:
            wait_until(serves, f"{name} to serve")
            yield Server(url, process.pid, key)
        finally:
            process.kill()


@contextlib.contextmanager
def backend():
    """Yields the direct path, and the URL of each replica. One process is all of them."""
    ports = [free_port() for _ in range(_REPLICAS)]
    argv = [sys.executable, "-m", "benchmarks.gateway.backend", *ports]
    with _running("the backend", argv, ports[-1], secrets.token_hex()) as direct:
        yield direct, [f"http://{_HOST}:{port}" for port in ports]


@contextlib.contextmanager
def gateway(replicas):
    """As it runs on a node, with its default limits and a named key."""
    port, key = free_port(), secrets.token_hex()
    records = {
        folder.SETTINGS: Settings(host=_HOST, port=port),
        folder.KEYS: Keys((Key("bench", key_hash(key)),)),
    }
    for number, url in enumerate(replicas, 1):
        name = f"{MODEL}#{number}"
        records[folder.route_file(name)] = Route(name, service=MODEL, model=MODEL, url=url, key=key[::-1])
    with tempfile.TemporaryDirectory() as state:
        Path(state, folder.ROUTES).mkdir()
        for name, record in records.items():
            Path(state, name).write_text(dump(record))
        argv = [sys.executable, "-m", "preheat.gateway.proxy", state]
        with _running("the gateway", argv, port, key) as server:
            yield server


def smg(program, replicas):
    """With its default policy, which also routes by prefix, and with no line logged for a request."""
    port, key = free_port(), secrets.token_hex()
    argv = [
        *(program, "launch", "--host", _HOST, "--port", port, "--api-key", key, "--worker-urls", *replicas),
        *("--prometheus-host", _HOST, "--prometheus-port", free_port()),
        *("--log-level", "warn", "--disable-tokenizer-autoload"),
    ]
    return _running("smg", argv, port, key, env={"HF_HUB_OFFLINE": "1"})
