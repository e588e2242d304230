"""A reader of the manual, who saves a page's files and pastes its commands into a shell."""

import contextlib
import os
import re
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.lab.harness.command import executable
from tests.lab.harness.system import wait_until

_PART = re.compile(r"(?ms)^#+ (?P<heading>[^\n]+)$|^```(?P<language>\w*)\n(?P<text>.*?)^```$")


@dataclass(frozen=True)
class Block:
    section: str
    text: str
    file: str | None
    """A TOML block whose first line is `# NAME.toml` is saved under that name."""


def blocks_of(page):
    section = ""
    for part in _PART.finditer(page):
        section = part["heading"] or section
        named = part["language"] == "toml" and re.match(r"# (\S+\.toml)\n", part["text"])
        if named or part["language"] == "sh":
            yield Block(section, part["text"], named[1] if named else None)


class Reader:
    """`swaps` maps what a page says to what this reader types in its place. Exported variables last."""

    def __init__(self, folder, env, swaps):
        self.folder, self._swaps = folder, swaps
        self._env = env | {"PATH": f"{Path(executable()).parent}{os.pathsep}{env['PATH']}"}
        self._jobs = []

    def follow(self, block):
        """What the block printed. One that ends in `&` is `serve`, and is left running."""
        longest_first = sorted(self._swaps, key=len, reverse=True)
        text = re.sub("|".join(map(re.escape, longest_first)), lambda m: self._swaps[m[0]], block.text)
        if block.file:
            (self.folder / block.file).write_text(text)
            return ""
        return self._start(text.rstrip("&\n")) if text.endswith("&\n") else self.run(text)

    def run(self, commands):
        exported = self.folder / ".exported"
        script = f"shopt -s inherit_errexit\n{commands}\nenv -0 > {exported}"
        done = subprocess.run(**self._shell(script), stdout=subprocess.PIPE, text=True, timeout=300)
        assert done.returncode == 0, f"exit code {done.returncode} from\n{commands}\n{done.stdout}"
        self._env = dict(line.split("=", 1) for line in exported.read_text().split("\0") if line)
        return done.stdout

    def _start(self, command):
        output = self.folder / f".job-{len(self._jobs)}"
        with output.open("w") as stream:
            job = subprocess.Popen(**self._shell(f"exec {command}"), stdout=stream, process_group=0)
        self._jobs.append(job)
        wait_until(lambda: job.poll() is not None or "Serving" in output.read_text(), command, 120)
        assert job.poll() is None, output.read_text()
        return output.read_text()

    def _shell(self, script):
        streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
        return {
            "args": ["bash", "-euo", "pipefail", "-c", script],
            "cwd": self.folder,
            "env": self._env,
            **streams,
        }

    def end_jobs(self):
        while self._jobs:
            job = self._jobs.pop()
            job.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.wait(120)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)
            job.wait()
