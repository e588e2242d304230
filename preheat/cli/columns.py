"""A table whose every row is one line of the terminal."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from rich.text import Text

from preheat.cli.output import out, printable

_PLAIN_WIDTH = 80
_NARROWEST = 8


def terminal_width() -> int:
    return out.width if out.file.isatty() else _PLAIN_WIDTH


def cell(text: str, style: str = "") -> Text:
    return Text(" ".join(printable(text).split()), style)


def columns(
    titles: Sequence[str], rows: Sequence[Sequence[Text]], figures: Collection[str], width: int
) -> list[Text]:
    """`figures` are the titles that align right."""
    table = [[Text(title, "dim") for title in titles], *rows]
    widths, gap = _fitted([max(row[index].cell_len for row in table) for index in range(len(titles))], width)
    return [_line(row, widths, [title in figures for title in titles], gap, width) for row in table]


def _fitted(wanted: Sequence[int], width: int) -> tuple[list[int], int]:
    """The widths and the gap. The last column is cut, the gaps close, it goes, and at last a name is cut."""
    first, *middle, last = wanted
    for gap in (2, 1):
        room = width - first - sum(middle) - gap * (len(wanted) - 1)
        if room >= min(last, _NARROWEST):
            return [first, *middle, min(last, room)], gap
    return [min(first, max(width - sum(middle) - len(middle), _NARROWEST)), *middle], 1


def _line(row: Sequence[Text], widths: Sequence[int], right: Sequence[bool], gap: int, width: int) -> Text:
    cells = [each.copy() for each in row[: len(widths)]]
    for each, room, is_figure in zip(cells, widths, right, strict=False):
        each.truncate(room, overflow="ellipsis")
        each.align("right" if is_figure else "left", room)
    line = Text(" " * gap).join(cells)
    line.rstrip()
    line.truncate(width, overflow="ellipsis")
    return line
