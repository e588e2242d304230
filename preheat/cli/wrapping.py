"""Lines that fit the terminal, or 80 columns where there is none."""

from __future__ import annotations

from rich.text import Text

from preheat.cli.output import out, printable

_PAGE = 80


def print_wrapped(text: str, style: str = "", *, indent: int = 0, hanging: int = 0) -> None:
    """A line that does not fit goes on below, `hanging` columns further in."""
    room = (out.width if out.is_terminal else _PAGE) - indent
    for paragraph in printable(text).expandtabs(4).splitlines():
        first, *others = _lines(paragraph, room)
        out.print(" " * indent + first, style=style)
        for line in _lines(paragraph[len(first) :].lstrip(), room - hanging) if others else ():
            out.print(" " * (indent + hanging) + line, style=style)


def _lines(text: str, width: int) -> list[str]:
    return [line.plain.rstrip() for line in Text(text).wrap(out, max(width, 10), overflow="fold")]
