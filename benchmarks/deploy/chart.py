"""The cold deploy as a timeline."""

import matplotlib
from matplotlib.figure import Figure

_COLOURS = {"image": "#2a78d6", "weights": "#eb6834"}
_OTHER, _INK = "#8a8985", "#333333"


def draw(results, path):
    cold, rival = results["cold"], results.get("sparkrun")
    figure = Figure(figsize=(9, 7.5), layout="constrained")
    stages, received = figure.subplots(2, height_ratios=(3, 2))
    _stages(stages, cold)
    _received(received, cold, rival)
    for axes in (stages, received):
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_xlim(left=0)
        axes.set_xlabel("seconds since the command was started")
        axes.axvline(cold["wire_s"], color=_INK, linestyle=":", linewidth=1)
    stages.text(cold["wire_s"], -0.3, "one copy on the wire ", ha="right", va="top", color=_INK, size=9)
    with matplotlib.rc_context({"svg.hashsalt": "preheat", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


def _stages(axes, cold):
    rows = {}
    for stage, node, start, end in cold["spans"]:
        label = f"{stage}, {node}" if stage in _COLOURS else stage
        _, first, last = rows.get(label, (stage, start, end))
        rows[label] = (stage, min(first, start), max(last, end))
    order = list(dict.fromkeys(stage for stage, *_ in sorted(rows.values(), key=lambda row: row[2])))
    for label, (stage, start, end) in sorted(rows.items(), key=lambda row: (order.index(row[1][0]), row[0])):
        axes.barh(label, max(end - start, 0.15), left=start, height=0.6, color=_COLOURS.get(stage, _OTHER))
    axes.invert_yaxis()
    axes.tick_params(axis="y", length=0, labelsize=9)
    gigabytes = (cold["weight_bytes"] + cold["image_bytes"]) / 1e9
    axes.set_title(
        f"preheat deploy: {gigabytes:.1f} GB to 4 empty nodes, every link at {cold['mbit']} Mbit/s",
        loc="left",
    )


def _received(axes, cold, rival):
    tools = [("preheat", cold, "#1baf7a")] + (
        [(f"sparkrun ({rival['mode']})", rival, _OTHER)] if rival else []
    )
    for name, result, colour in tools:
        times, *nodes = zip(*result["received"], strict=True)
        for counts in nodes:
            (line,) = axes.plot(times, [count / 1e9 for count in counts], color=colour, linewidth=1.2)
        line.set_label(f"{name}: done after {result['seconds']:.0f} s")
    axes.legend(frameon=False, loc="lower right")
    axes.set_ylim(bottom=0)
    axes.set_ylabel("GB")
    axes.set_title("Bytes received, one line for each node", loc="left")
