"""One run of the `preheat` command."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.lab.harness.system import wait_until


def executable():
    """PREHEAT_BIN lets CI test the installed wheel."""
    return os.environ.get("PREHEAT_BIN") or str(Path(sys.executable).with_name("preheat"))


class Command:
    def __init__(self, arguments, env, folder, stdin=subprocess.DEVNULL):
        self.arguments = [str(word) for word in arguments]
        folder.mkdir(parents=True)
        self._stdout, self._stderr = folder / "stdout", folder / "stderr"
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
            # A shell starts background jobs with Ctrl-C ignored, and children inherit that.
            argv = ["env", "--default-signal=INT", executable(), *self.arguments]
            self.process = subprocess.Popen(argv, env=env, cwd=folder, process_group=0, **streams)

    @property
    def code(self):
        """None while it runs."""
        return self.process.poll()

    @property
    def stdout(self):
        return self._stdout.read_text(errors="replace")

    @property
    def stderr(self):
        return self._stderr.read_text(errors="replace")

    @property
    def output(self):
        return self.stderr + self.stdout

    @property
    def json(self):
        return json.loads(self.stdout)

    def wait_for(self, condition, timeout=120):
        """Wait, while the command runs, until it prints a text or until a function returns true."""
        met = condition if callable(condition) else lambda: condition in self.output
        wait_until(lambda: self.code is not None or met(), f"{condition} from preheat", timeout)
        assert met(), f"it ended before {condition}\n{self}"
        return self

    def finish(self, timeout=300):
        try:
            self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            raise TimeoutError(f"still running after {timeout} s\n{self}") from None
        return self

    def expect(self, code, *texts):
        """Assert the exit code, and that each text was printed."""
        self.finish()
        assert self.code == code, f"expected exit code {code}\n{self}"
        flat = " ".join(self.output.split())
        for text in texts:
            assert text in flat, f"expected {text!r}\n{self}"
        return self

    def interrupt(self):
        """As Ctrl-C does."""
        os.killpg(self.process.pid, signal.SIGINT)
        return self

    def kill(self):
        if self.code is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        return self

    def __repr__(self):
        return f"preheat {' '.join(self.arguments)} -> {self.code}\n{self.output}"
