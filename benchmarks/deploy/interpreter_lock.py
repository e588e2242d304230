"""How long a process holds Python's global interpreter lock, as py-spy samples it."""

import contextlib
import signal
import subprocess
import sys
from pathlib import Path

_HERTZ = 500


def keep_on_its_core(pid):
    """As on a node with cores to spare, no thread then waits for one with the lock in its hand."""
    subprocess.run(["chrt", "--all-tasks", "--fifo", "--pid", "1", str(pid)], check=True)


@contextlib.contextmanager
def sampled(pid, profile):
    """Leaves the stacks that held the lock in the file `profile`."""
    options = ("--gil", "--nonblocking", "--rate", _HERTZ, "--format", "raw", "--output", profile)
    # At ordinary priority it would get a core mostly when a thread wakes another, and so holds the lock.
    spy_path = Path(sys.executable).with_name("py-spy")
    command = ["chrt", "--fifo", 2, spy_path, "record", "--pid", pid, *options]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as spy:
        if "Sampling" not in spy.stdout.readline():
            raise RuntimeError(f"py-spy could not sample the process {pid}")
        try:
            yield
        finally:
            spy.send_signal(signal.SIGINT)
            summary = spy.communicate()[0]
    # A stack that changed while it was read is an error, and was a thread at work.
    torn = int(summary.rpartition("Errors:")[2].split()[0])
    with profile.open("a") as file:
        file.write(f"torn {torn}\n")


def seconds_held(profile):
    return sum(int(line.rpartition(" ")[2]) for line in profile.read_text().splitlines()) / _HERTZ
