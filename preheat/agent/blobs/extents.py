"""Which parts of a file are there."""

from __future__ import annotations

from bisect import bisect_left, bisect_right


class Extents:
    """One thread may add while others read: the edges are replaced whole."""

    def __init__(self) -> None:
        self._edges: list[int] = []
        """Starts and ends in turn, ascending."""

    @property
    def pairs(self) -> list[tuple[int, int]]:
        edges = self._edges
        return list(zip(edges[::2], edges[1::2]))

    @property
    def size(self) -> int:
        return sum(end - start for start, end in self.pairs)

    def add(self, start: int, end: int) -> None:
        if start < end:
            edges = self._edges
            left, right = bisect_left(edges, start), bisect_right(edges, end)
            own = ([] if left % 2 else [start]) + ([] if right % 2 else [end])
            self._edges = edges[:left] + own + edges[right:]

    def gap(self, start: int, end: int) -> tuple[int, int]:
        """The first part of this range that is missing. It is empty, and at `end`, if none is."""
        edges = self._edges
        after = bisect_right(edges, start)
        if after % 2:
            start, after = edges[after], after + 1
        return min(start, end), min(edges[after], end) if after < len(edges) else end
