"""Steers running stand-ins whose STANDIN_CUES names this folder. Unlike a setting, it changes no release."""

import contextlib
import fcntl
import json
from types import SimpleNamespace

STAGES = ("boot", "warmup", "benchmark", "stream", "stop")
"""Before it listens; at preheat's requests; at its load; amid a long stream; and after SIGTERM."""


class Cues:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def ranks(self, version=None):
        """The version, pid, host, port and GPUs of each rank that lives, oldest first."""
        found = []
        for path in self.folder.glob("rank.*"):
            with path.open() as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    found.append(SimpleNamespace(**json.load(file)))
        return sorted((rank for rank in found if version in (None, rank.version)), key=lambda r: r.started)

    def versions(self):
        return sorted(rank.version for rank in self.ranks())

    def hold(self, version, stage):
        assert stage in STAGES
        (self.folder / f"hold.{stage}.{version}").touch()

    def release(self, version="*", stage="*"):
        for path in self.folder.glob(f"hold.{stage}.{version}"):
            path.unlink()

    @contextlib.contextmanager
    def holding(self, version, stage):
        self.hold(version, stage)
        try:
            yield
        finally:
            self.release(version, stage)

    def waiting(self, version, stage):
        """The pids of the ranks that wait there."""
        pids = {int(path.name.split(".")[-2]) for path in self.folder.glob(f"at.{stage}.{version}.*")}
        alive = pids & {rank.pid for rank in self.ranks()}
        return {pid for pid in alive if not (self.folder / f"pass.{stage}.{pid}").exists()}

    def let_through(self, version, stage, *pids):
        """These ranks, or else all that wait, go on, and the next rank to come waits."""
        for pid in pids or self.waiting(version, stage):
            (self.folder / f"pass.{stage}.{pid}").touch()

    def spoil(self, version):
        """From now on, a rank of this version exits at the end of its boot."""
        (self.folder / f"spoilt.{version}").touch()

    def was_asked(self, version):
        """Whether a request of `tests.clients` has reached this version, answered or not."""
        return (self.folder / f"asked.{version}").exists()
