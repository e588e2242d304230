"""Free the disk of what no release needs."""

from preheat.rollout.outcome import Outcome
from preheat.state.hold import Hold
from preheat.state.records import Release
from preheat.tasks.defining import service_flow, stage_task
from preheat.tasks.lock import locked
from preheat.tasks.run import Run, open_run
from preheat.upkeep.prune import Leftover, find_leftovers, needed_releases, remove_leftovers


@stage_task("prune")
def _remove(
    run: Run, hold: Hold, node: str, leftovers: list[Leftover], keep: list[Release]
) -> list[Leftover]:
    with run.timed("prune", node) as report:
        return remove_leftovers(hold.node(node), leftovers, keep, report)


@service_flow("prune")
def prune(
    cluster: str, prefetched: bool = False, only: list[str] | None = None, credentials: str | None = None
) -> Outcome:
    """Remove the weights, images, caches and mods that preheat put on nodes and that no release needs.

    Args:
        cluster: A cluster block, a cluster file, or `local`.
        prefetched: Also remove what was prefetched in the last week and is not deployed yet.
        only: For automation: remove nothing but the items with these keys.
        credentials: A credentials block. Default: the one named like the cluster, if any.
    """
    with (
        open_run(cluster, credentials, "") as run,
        locked(run, "prune", lambda _: run.fleet.cluster.node_names) as hold,
    ):
        keep = needed_releases(run.fleet, hold.surveyed, prefetched=not prefetched)
        found = [each for each in find_leftovers(run.fleet, keep) if only is None or each.key in only]
        names = dict.fromkeys(each.node for each in found)
        futures = [
            _remove.submit(run, hold, n, [each for each in found if each.node == n], keep) for n in names
        ]
        removed = [each.shown for on_node in run.join(futures) for each in on_node]
        return run.conclude("pruned", removed=removed)
