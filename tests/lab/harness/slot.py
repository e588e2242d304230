"""Names, a subnet and a folder that no other lab on this machine has."""

import contextlib
import fcntl
import os
import shutil
from pathlib import Path

from tests.lab.harness.system import run

_ROOT = Path("/var/tmp/preheat-lab")
_SLOTS = 64


class Slot:
    def __init__(self, number):
        """Raises BlockingIOError while another lab has this number."""
        self.name = f"phlab{number}"
        self.folder = _ROOT / self.name
        self.management = f"10.213.{2 * number}"
        self.fabric = f"10.213.{2 * number + 1}"
        self._lock = os.open(_ROOT / f"{number}.lock", os.O_CREAT | os.O_RDWR)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(self._lock)
            raise

    @classmethod
    def claim(cls):
        _ROOT.mkdir(exist_ok=True)
        for number in range(_SLOTS):
            if (_ROOT / f"phlab{number}").exists():
                with contextlib.suppress(BlockingIOError):
                    cls(number).release()
        for number in range(_SLOTS):
            with contextlib.suppress(BlockingIOError):
                slot = cls(number)
                slot._clear()
                slot.folder.mkdir()
                return slot
        raise RuntimeError(f"{_SLOTS} labs are running already")

    def release(self):
        self._clear()
        os.close(self._lock)

    def _clear(self):
        run("ip", "link", "delete", self.name, check=False)
        for namespace in Path("/run/netns").glob(f"{self.name}-*"):
            run("ip", "netns", "delete", namespace.name)
        cgroups = Path("/sys/fs/cgroup")
        for group in [*cgroups.glob(f"{self.name}-*"), *cgroups.glob(f"*/{self.name}-*")]:
            for folder, _, _ in os.walk(group, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(folder)
        shutil.rmtree(self.folder, ignore_errors=True)
