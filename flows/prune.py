"""Free the disk of what no release needs."""

import functools
from collections.abc import Sequence

from preheat.bench.tables import Grid
from preheat.progress import Progress, human_bytes
from preheat.rollout.outcome import Item, Outcome
from preheat.state.hold import Hold
from preheat.state.records import Release
from preheat.state.survey import Survey, survey
from preheat.tasks.defining import service_flow, stage_task
from preheat.tasks.in_time import publish_markdown
from preheat.tasks.lock import locked
from preheat.tasks.markdown import inline, table
from preheat.tasks.run import Run, open_run
from preheat.upkeep.prune import (
    Leftover,
    find_leftovers,
    needed_releases,
    nodes_to_prune,
    remove_leftovers,
    what_stays,
)


@service_flow("prune")
def prune(
    cluster: str,
    prefetched: bool = False,
    only: list[str] | None = None,
    credentials: str | None = None,
    preview: bool = False,
) -> Outcome:
    """Remove the weights, images, caches and mods that preheat put on nodes and that no release needs.

    Args:
        cluster: A cluster block, a cluster file, or `local`.
        prefetched: Also remove what was prefetched in the last week and is not deployed yet.
        only: For automation: remove nothing but the items with these keys.
        credentials: A credentials block. Default: the one named like the cluster, if any.
        preview: Remove nothing, and list what would go in the run's artifacts.
    """
    with open_run(cluster, credentials, "") as run:
        if preview:
            found, _ = _find(run, survey(run.fleet), prefetched, only)
            items = [each.shown for each in found]
            said = f"a preview: {_amount(items)} would be removed"
            return run.conclude("pruned", message=_publish(run, items, said), removable=items)
        with locked(run, "prune", functools.partial(nodes_to_prune, run.fleet)) as hold:
            items = _remove_all(run, hold, *_find(run, hold.surveyed, prefetched, only))
        return run.conclude(
            "pruned", message=_publish(run, items, f"removed {_amount(items)}"), removed=items
        )


def _find(
    run: Run, surveyed: Survey, prefetched: bool, only: list[str] | None
) -> tuple[list[Leftover], list[Release]]:
    keep = needed_releases(run.fleet, surveyed, prefetched=not prefetched)
    found = find_leftovers(run.fleet, keep, nodes_to_prune(run.fleet, surveyed))
    for said in what_stays(run.fleet, surveyed):
        run.reporter("prune")(Progress(said, warning=True))
    return [each for each in found if only is None or each.key in only], keep


def _remove_all(run: Run, hold: Hold, found: list[Leftover], keep: list[Release]) -> list[Item]:
    names = dict.fromkeys(each.node for each in found)
    futures = [_remove.submit(run, hold, n, [each for each in found if each.node == n], keep) for n in names]
    return [each.shown for on_node in run.join(futures) for each in on_node]


@stage_task("prune")
def _remove(
    run: Run, hold: Hold, node: str, leftovers: list[Leftover], keep: list[Release]
) -> list[Leftover]:
    with run.timed("prune", node) as report:
        return remove_leftovers(hold.node(node), leftovers, keep, report)


def _amount(items: Sequence[Item]) -> str:
    total = human_bytes(sum(item.bytes for item in items))
    return f"{total} in {len(items)} item{'s' * (len(items) > 1)}" if items else "nothing"


def _publish(run: Run, items: Sequence[Item], said: str) -> str:
    """Returns what it `said`."""
    rows = tuple((item.node, item.what, human_bytes(item.bytes)) for item in items)
    parts = [f"# Prune of {inline(run.fleet.cluster.name)}", inline(f"{said[0].upper()}{said[1:]}.")]
    parts += [table(Grid(("Node", "What", "Size"), rows, text_columns=2))] if rows else []
    publish_markdown("prune", inline(said), "\n\n".join([*parts, *map(inline, run.warnings)]))
    return said
