"""Stop a service, and forget it."""

import functools

from preheat.rollout.outcome import Outcome
from preheat.rollout.removing import catch_up, forget, nodes_to_remove_from, stop_for_good
from preheat.rollout.stopping import close_routes
from preheat.rollout.switch import Switch
from preheat.state.hold import Hold
from preheat.state.removals import damaged_files, records_of, require_removable, unaware_nodes
from preheat.state.survey import survey
from preheat.tasks.defining import service_flow, stage_task
from preheat.tasks.lock import lock, locked
from preheat.tasks.run import Run, open_run


@service_flow("remove")
def remove(service: str, cluster: str, credentials: str | None = None) -> Outcome:
    """Drain and stop every replica of a service, and forget it. A prune then frees its weights and image.

    Args:
        service: The service's name. Its releases, history, benchmarks and saved logs go with it.
        cluster: A cluster block, a cluster file, or `local`.
        credentials: A credentials block. Default: the one named like the cluster, if any.
    """
    with open_run(cluster, credentials, service) as run:
        require_removable(survey(run.fleet, about=service), service)
        with locked(run, "remove", functools.partial(nodes_to_remove_from, record=service)) as hold:
            switches = [
                Switch(hold),
                *(_replica(run, hold, n) for n in records_of(hold.surveyed, service)[1:]),
            ]
            close_routes(hold, run.reporter("route"))
            for switch in switches:
                _stop(run, switch)
            _forget(run, switches)
        return run.conclude("removed")


def _replica(run: Run, first: Hold, name: str) -> Switch:
    hold = first.replica(name)
    with run.about(name):
        lock(run, hold, functools.partial(nodes_to_remove_from, record=name))
    return Switch(hold)


@stage_task("drain and stop")
def _stop(run: Run, switch: Switch) -> None:
    name = switch.hold.service
    with run.timed("stop" if name == run.service else f"{name} stop") as report:
        stop_for_good(switch, report)


@stage_task("forget")
def _forget(run: Run, switches: list[Switch]) -> None:
    """The first replica goes last, so that a removal which is cut short leaves a service to remove."""
    with run.timed("forget") as report:
        for switch in reversed(switches):
            forget(switch, report)
        now = survey(run.fleet, about=run.service)
        for record in (switch.hold.service for switch in switches):
            damaged = (node for node in now.views if damaged_files(now, record, node))
            catch_up(run.fleet, now, record, {*unaware_nodes(now, record), *damaged}, report)
