"""A stage's progress in the Prefect UI, at a rate that a server can bear for an hour."""

from __future__ import annotations

import contextlib
import contextvars
import threading
import time
from typing import cast
from uuid import UUID

from prefect import get_run_logger
from prefect.artifacts import create_progress_artifact, update_progress_artifact

from preheat.progress import Progress, human_seconds
from preheat.tasks.markdown import inline

_REFRESH = 3.0
_LOG_BYTES_EVERY = 30.0


class LiveProgress:
    """The bar is drawn from its own thread, and only for work that lasts, so it never slows a stage."""

    def __init__(self, title: str, limit: float | None) -> None:
        self._title, self._limit = title, limit
        self._log = get_run_logger()
        self._latest = Progress("")
        self._began = self._logged_at = time.monotonic()
        self._ended = threading.Event()
        self._ok = False
        self._drawing = threading.Thread(
            target=contextvars.copy_context().run, args=(self._draw,), daemon=True
        )
        self._drawing.start()

    def update(self, progress: Progress) -> None:
        if progress.warning:
            self._log.warning("%s: %s", self._title, progress)
            return
        due = time.monotonic() - self._logged_at > _LOG_BYTES_EVERY
        if due or (
            progress.text != self._latest.text and not (progress.total_bytes and self._latest.total_bytes)
        ):
            self._logged_at = time.monotonic()
            self._log.info("%s: %s", self._title, progress)
        self._latest = progress

    def end(self, ok: bool) -> None:
        self._ok = ok
        self._ended.set()

    def _share(self) -> float | None:
        """A boot has no known length, so its bar shows how much of its deadline is spent."""
        latest = self._latest
        if latest.total_bytes:
            return min(100, 100 * (latest.done_bytes or 0) / latest.total_bytes)
        return min(100, 100 * (time.monotonic() - self._began) / self._limit) if self._limit else None

    def _draw(self) -> None:
        bar = None
        # A server that is away must not fail a deploy.
        with contextlib.suppress(Exception):
            while not self._ended.wait(_REFRESH):
                if (share := self._share()) is None:
                    continue
                caption = self._caption(str(self._latest))
                if bar:
                    update_progress_artifact(bar, share, caption)
                else:
                    bar = cast(UUID, create_progress_artifact(share, description=caption))
            if bar:
                share = 100 if self._ok else self._share() or 0
                update_progress_artifact(bar, share, self._caption("done" if self._ok else "failed"))

    def _caption(self, text: str) -> str:
        return inline(f"{self._title}: {text} ({human_seconds(time.monotonic() - self._began)})")
