"""`preheat prune`."""

import sys

from preheat.cli.options import ClusterOption, JsonOption
from preheat.cli.output import agreed, err, out, print_json, print_warning, printable
from preheat.cli.running import report_outcome, run_flow
from preheat.progress import human_bytes
from preheat.server.connecting import connect
from preheat.state.survey import survey
from preheat.upkeep.prune import find_leftovers, needed_releases, nodes_to_prune, what_stays


def prune(
    *,
    cluster: ClusterOption,
    yes: bool = False,
    dry_run: bool = False,
    prefetched: bool = False,
    json: JsonOption = False,
) -> int:
    """Show what no current or previous release needs, then remove it. It removes only what preheat put there.

    Args:
        yes: Do not ask. Off a terminal, nothing is removed without it.
        dry_run: Only show.
        prefetched: Include what was prefetched in the last week and is not deployed yet.
    """
    with connect(cluster) as fleet:
        surveyed = survey(fleet)
        keep = needed_releases(fleet, surveyed, prefetched=not prefetched)
        found = find_leftovers(fleet, keep, nodes_to_prune(fleet, surveyed))
    for said in what_stays(fleet, surveyed):
        print_warning(said)
    console = err if json else out
    for each in found:
        console.print(printable(f"{each.node}  {human_bytes(each.bytes):>9}  {each.what}"))
    total = human_bytes(sum(each.bytes for each in found))
    console.print(f"{total} can be removed." if found else "There is nothing to remove.")
    if found and not dry_run and (yes or _agreed()):
        only = [each.key for each in found]
        return report_outcome(
            run_flow("prune", cluster=cluster, prefetched=prefetched, only=only), cluster, json
        )
    if json:
        print_json({"outcome": "unchanged", "removable": [each.shown.model_dump() for each in found]})
    return 0


def _agreed() -> bool:
    if sys.stdin.isatty():
        return agreed("Remove it?")
    err.print("Nothing was removed. Pass --yes to remove it.")
    return False
