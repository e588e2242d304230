"""The Pareto front as a chart, with a curve for each trial."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from preheat.bench.charts import BREACH, COLOURS, MARKERS, finish, scale
from preheat.tuning.conclusion import conclude
from preheat.tuning.labels import clipped, differences
from preheat.tuning.pareto import Tradeoff, pareto_front, tradeoffs
from preheat.tuning.records import Search
from preheat.tuning.scores import ranked
from preheat.tuning.tables import rate_name

_OTHERS, _FRONT = "#b5b5b5", "#cfe3f1"
_MOST_PANELS = 4
_KEY_WIDTH, _KEY_LINES = 48, 3
_LABEL_ROOM = 0.035


def pareto_chart(search: Search) -> Figure | None:
    """A panel for each set of lengths. None if nothing was measured."""
    every, front, rate = tradeoffs(search), pareto_front(search), rate_name(search)
    if not every:
        return None
    panels = list(dict.fromkeys(each.lengths for each in every))[:_MOST_PANELS]
    colours = _colours(search, every, front)
    markers = dict(zip(sorted({each.concurrency for each in every}), itertools.cycle(MARKERS)))
    chart = Figure(figsize=(10, 1 + 4.4 * len(panels)), layout="constrained")
    chart.suptitle("The Pareto front: up and to the right is better", x=0.01, ha="left")
    for axes, lengths in zip(chart.subplots(len(panels), squeeze=False)[:, 0], panels, strict=True):
        edge = [each for each in front if each.lengths == lengths]
        axes.plot(*_places(edge), color=_FRONT, linewidth=9, marker="o", markersize=15, zorder=1)
        shown = [each for each in every if each.lengths == lengths]
        for number, curve in itertools.groupby(shown, lambda each: each.trial):
            _draw(axes, list(curve), colours.get(number), markers)
        axes.set_title(lengths, loc="left", fontsize=10)
        finish(axes, f"{rate} a user", f"{rate} a GPU")
        scale(axes)
        _number(axes, shown, colours)
    _legend(chart, search, every, colours, markers)
    return chart


def _colours(search: Search, every: Sequence[Tradeoff], front: Sequence[Tradeoff]) -> dict[int, str]:
    """The baseline has one, and the others go to the winner, the front and the best of the rest."""
    drawn, first = {each.trial for each in every}, search.baseline and search.baseline.number
    notable = (conclude(search).winner, *(each.trial for each in front), *(t.number for t in ranked(search)))
    others = dict.fromkeys(number for number in notable if number and number != first and number in drawn)
    return ({first: COLOURS[-1]} if first and first in drawn else {}) | dict(
        zip(others, COLOURS[:-1], strict=False)
    )


def _places(points: Sequence[Tradeoff]) -> tuple[list[float], list[float]]:
    return [each.per_user for each in points], [each.per_gpu for each in points]


def _draw(axes: Axes, curve: Sequence[Tradeoff], colour: str | None, markers: Mapping[int, str]) -> None:
    shade, layer = (colour, 4 if colour == COLOURS[0] else 3) if colour else (_OTHERS, 2)
    axes.plot(*_places(curve), color=shade, linewidth=1.4 if colour else 0.7, zorder=layer)
    for each in curve:
        face, edge = (shade, shade) if each.usable else ("white", BREACH)
        axes.plot(*_places([each]), marker=markers[each.concurrency], mfc=face, mec=edge, zorder=layer)


def _number(axes: Axes, points: Sequence[Tradeoff], colours: Mapping[int, str]) -> None:
    """A trial with no colour gets its number, beside a point that cannot be taken for another's."""
    places = (axes.transScale + axes.transLimits).transform(list(zip(*_places(points), strict=True)))
    named = set(colours)
    for each, place in zip(points, places, strict=True):
        if each.trial not in named and (abs(places - place).max(axis=1) < _LABEL_ROOM).sum() == 1:
            named.add(each.trial)
            point = (each.per_user, each.per_gpu)
            axes.annotate(str(each.trial), point, (5, 2), textcoords="offset points", fontsize=8)


def _legend(
    chart: Figure,
    search: Search,
    every: Sequence[Tradeoff],
    colours: Mapping[int, str],
    markers: Mapping[int, str],
) -> None:
    values = {trial.number: trial.values for trial in search.trials}
    keys = {
        _key(number, differences(search, values[number])): Line2D([], [], color=colour, linewidth=2)
        for number, colour in colours.items()
    }
    if any(each.trial not in colours for each in every):
        keys["the other trials"] = Line2D([], [], color=_OTHERS)
    keys["the front"] = Line2D([], [], color=_FRONT, linewidth=9)
    if not all(each.usable for each in every):
        keys["over a limit, or cannot win"] = Line2D([], [], marker="o", mfc="white", mec=BREACH, ls="")
    for streams, marker in markers.items():
        keys[f"concurrency {streams}"] = Line2D([], [], color="#666666", marker=marker, ls="")
    legend = chart.legend(keys.values(), keys, loc="outside right center", frameon=False, fontsize=9)
    for text in legend.get_texts():
        # A dollar sign in a value is not mathematics.
        text.set_parse_math(False)


def _key(number: int, changes: Sequence[str]) -> str:
    lines = [clipped(change, _KEY_WIDTH) for change in changes[:_KEY_LINES]]
    more = f" and {len(changes) - _KEY_LINES} more" if len(changes) > _KEY_LINES else ""
    return f"{number}: " + "\n".join(lines) + more
