"""A run's progress on stderr: live rows on a terminal, plain lines anywhere else."""

from __future__ import annotations

import re
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Self

from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from preheat.cli.output import err, print_warning, printable
from preheat.progress import Progress, human_bytes, human_seconds

_BAR_COUNT = re.compile(r"\d+/\d+\)$")
_PLAIN_BYTES_EVERY = 5.0
_RATE_OVER = 10.0
_PATIENCE = 8.0
# Any other stage's last words are about what it was doing, not about what it found.
_ENDS_WITH_NEWS = ("preload", "lock", "pins", "probe", "weights", "image", "benchmark")


@dataclass
class _Row:
    title: str
    began: float = field(default_factory=time.monotonic)
    progress: Progress = field(default_factory=lambda: Progress(""))
    printed_at: float = 0.0
    samples: deque[tuple[float, int]] = field(default_factory=deque)

    def note(self, progress: Progress) -> None:
        self.progress, now = progress, time.monotonic()
        if progress.total_bytes:
            self.samples.append((now, progress.done_bytes or 0))
            while len(self.samples) > 2 and now - self.samples[0][0] > _RATE_OVER:
                self.samples.popleft()

    @property
    def detail(self) -> str:
        text, total = printable(str(self.progress)), self.progress.total_bytes
        if not total or len(self.samples) < 2:
            return text
        (then, before), (now, done) = self.samples[0], self.samples[-1]
        if done <= before or now - then < 0.2:
            return text
        rate = (done - before) / (now - then)
        left = f", {human_seconds((total - done) / rate)} left" if total > done else ""
        return f"{text} at {human_bytes(rate)}/s{left}"


class Display:
    def __init__(self) -> None:
        self._rows: dict[tuple[str, str | None], _Row] = {}
        self._lock = threading.Lock()
        self._spinner = Spinner("dots", style="cyan")
        self._live = None
        self._began = threading.Event()
        self._closed = threading.Event()
        self._open_runs = 0
        self.outcome: object = None
        if err.is_terminal and not err.is_dumb_terminal:
            self._live = Live(
                console=err,
                get_renderable=self._table,
                transient=True,
                refresh_per_second=4,
                redirect_stdout=False,
            )

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._began.set()
        if self._live:
            self._live.stop()

    def run_began(self, url: str) -> None:
        err.print(f"run: {url}")
        self._open_runs += 1
        self._began.set()

    def expect_run(self) -> None:
        self._began.clear()
        _unless_soon(self._began, "waiting for the Prefect server to take the run")

    def run_ended(self, outcome: object) -> None:
        self._open_runs = max(self._open_runs - 1, 0)
        # The end of a subflow is not the end of the work.
        if self._open_runs:
            return
        self.outcome = outcome
        _unless_soon(
            self._closed, "the work on the nodes is over; waiting for the Prefect server to record it"
        )

    def stage_began(self, stage: str, node: str | None) -> None:
        with self._lock:
            self._rows[stage, node] = _Row(_title(stage, node))

    def stage_progressed(self, stage: str, node: str | None, progress: Progress) -> None:
        if progress.warning:
            print_warning(progress.text)
            return
        with self._lock:
            timed = self._rows.get((stage, node))
            row = timed or _Row(_title(stage, node))
            changed = progress.text != row.progress.text
            same_bar = changed and _BAR_COUNT.sub("", progress.text) == _BAR_COUNT.sub("", row.progress.text)
            news = changed and not same_bar and not (progress.total_bytes and row.progress.total_bytes)
            row.note(progress)
            due = (
                bool(progress.total_bytes or same_bar)
                and time.monotonic() - row.printed_at > _PLAIN_BYTES_EVERY
            )
            if not ((news or due) and not (timed and self._live)):
                return
            row.printed_at, line = time.monotonic(), f"  {row.title}: {row.detail}"
        err.print(line)

    def stage_ended(self, stage: str, node: str | None, seconds: float, ok: bool) -> None:
        with self._lock:
            row = self._rows.pop((stage, node), None) or _Row(_title(stage, node))
        took = human_seconds(seconds)
        if not self._live:
            err.print(f"  {row.title}: {'done in' if ok else 'failed after'} {took}")
            return
        mark = ("✓ ", "green") if ok else ("✗ ", "red")
        # A later replica's stages start with its name.
        is_news = stage.rpartition(" ")[2] in _ENDS_WITH_NEWS or stage.startswith("trial ") or not ok
        err.print(
            Text.assemble(
                mark,
                f"{row.title:<22} {took:>9}  ",
                (printable(str(row.progress)) if is_news else "", "dim"),
            )
        )

    def _table(self) -> Table:
        table = Table.grid(padding=(0, 1))
        if not self._began.is_set():
            table.add_row(self._spinner, Text("starting the run"))
        with self._lock:
            for row in self._rows.values():
                done, total = row.progress.done_bytes or 0, row.progress.total_bytes
                table.add_row(
                    self._spinner,
                    Text(f"{row.title:<22} {human_seconds(time.monotonic() - row.began):>9} ", no_wrap=True),
                    *([ProgressBar(total, done, width=16)] if total else [""]),
                    Text(row.detail, overflow="fold"),
                )
        return table


def _unless_soon(event: threading.Event, line: str) -> None:
    """A slow server would otherwise look like a hang."""

    def remind() -> None:
        if not event.wait(_PATIENCE):
            err.print(line)

    threading.Thread(target=remind, daemon=True).start()


def _title(stage: str, node: str | None) -> str:
    return printable(f"{stage} [{node}]" if node else stage)
