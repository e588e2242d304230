"""A folder through which a test stops a running rank at any stage. `tests.standin.cues` is the other end."""

import asyncio
import fcntl
import itertools
import json
import os
from pathlib import Path


class Cues:
    def __init__(self, settings):
        self._folder = Path(settings.cues) if settings.cues else None
        self._version = settings.version
        self._arrivals = itertools.count()

    def announce(self, **facts):
        """The lock ends with the process, and so tells whether it lives."""
        if self._folder:
            draft = self._folder / f"draft.{os.getpid()}"
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            os.write(descriptor, json.dumps({"version": self._version, "pid": os.getpid(), **facts}).encode())
            draft.rename(self._folder / f"rank.{os.getpid()}")

    def says(self, word):
        return bool(self._folder) and (self._folder / f"{word}.{self._version}").exists()

    def note(self, word):
        if self._folder:
            (self._folder / f"{word}.{self._version}").touch()

    async def reach(self, stage):
        if self._is_held(stage):
            waiting = self._folder / f"at.{stage}.{self._version}.{os.getpid()}.{next(self._arrivals)}"
            waiting.touch()
            while self._is_held(stage):
                await asyncio.sleep(0.05)
            waiting.unlink()

    def _is_held(self, stage):
        return self.says(f"hold.{stage}") and not (self._folder / f"pass.{stage}.{os.getpid()}").exists()
