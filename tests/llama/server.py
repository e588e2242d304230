"""A bare llama-server on loopback, with no deploy."""

import contextlib
import subprocess

from tests import standin
from tests.lab.harness.system import wait_until


@contextlib.contextmanager
def llama_server(model, *flags, log):
    port = standin.free_port()
    url = f"http://127.0.0.1:{port}"
    argv = [
        "llama-server",
        "--model",
        model,
        "--port",
        str(port),
        "--threads",
        "1",
        "--parallel",
        "1",
        *flags,
    ]

    def is_up():
        if process.poll() is not None:
            raise RuntimeError(f"llama-server exited:\n{log.read_text()[-2000:]}")
        with contextlib.suppress(OSError):
            return standin.ask(url + "/health")

    with log.open("w") as output, subprocess.Popen(argv, stdout=output, stderr=output) as process:
        try:
            wait_until(is_up, "llama-server")
            yield url
        finally:
            process.terminate()
