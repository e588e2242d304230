"""What the lab needs from this machine, and how it runs programs on it."""

import os
import shutil
import subprocess
import time
from pathlib import Path

PYTHON = "/usr/bin/python3"
PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_CACHE = Path(os.environ.get("PREHEAT_LAB_CACHE") or Path.home() / ".cache" / "preheat-lab")
_PROGRAMS = {
    "dockerd": "docker.io",
    "docker-registry": "docker-registry",
    "sshd": "openssh-server",
    "ip": "iproute2",
    "pgrep": "procps",
    "nft": "nftables",
    "busybox": "busybox-static",
    PYTHON: "python3",
}


def missing():
    """Why no lab can run here, or None."""
    if not Path("/proc/self/ns/net").exists() or os.geteuid() != 0:
        return "the lab needs root on Linux"
    if packages := [package for name, package in _PROGRAMS.items() if not shutil.which(name, path=PATH)]:
        return f"the lab needs these Debian packages: {' '.join(packages)}"
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        return "the lab needs permission to make namespaces"
    return None


def cache_folder():
    """Kept between runs, outside the checkout."""
    _CACHE.mkdir(parents=True, exist_ok=True)
    return _CACHE


def run(*argv, stdin="", check=True, env=None):
    words = [str(word) for word in argv]
    env = {"PATH": PATH} if env is None else env
    done = subprocess.run(words, input=stdin, capture_output=True, text=True, env=env)
    if check and done.returncode:
        raise RuntimeError(f"{words} exited with {done.returncode}:\n{done.stdout[-4000:]}{done.stderr}")
    return done.stdout


def wait_until(condition, what="a condition", timeout=120):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.3, 0.25)
    return value


class Tethered:
    """A script as process 1 of its own namespace. It must end with `read`.

    That returns when this process closes the pipe or dies, however it dies, and the kernel then ends all
    that the script started.
    """

    def __init__(self, script, *arguments, log, enter=(), namespaces=()):
        argv = [*enter, "unshare", "--pid", "--fork", "--kill-child", *namespaces]
        argv += ["bash", "-euc", script, "lab", *map(str, arguments)]
        self._log = log
        with open(log, "ab") as output:
            self._process = subprocess.Popen(
                argv, stdin=subprocess.PIPE, stdout=output, stderr=output, env={"PATH": PATH}, process_group=0
            )

    def wait_until(self, ready, what):
        wait_until(lambda: self._process.poll() is not None or ready(), what)
        if self._process.poll() is not None:
            raise RuntimeError(f"{what} did not start:\n{self._log.read_text()[-4000:]}")

    @property
    def init_pid(self):
        return int(run("pgrep", "--parent", self._process.pid))

    def stop(self):
        self._process.stdin.close()
        self._process.wait()
