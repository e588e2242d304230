"""What a round says of a service that serves: it is slow, or its nodes are short of room."""

from __future__ import annotations

from collections.abc import Sequence

from preheat.errors import Interrupted, PreheatError
from preheat.tasks.rounds import Round
from preheat.upkeep.alerts import Alert, Fault
from preheat.upkeep.headroom import read_gauges
from preheat.upkeep.slowness import why_slow
from preheat.upkeep.supervision import Check


def warn(this: Round, first: Check, serving: Sequence[Check]) -> list[str]:
    """All that holds now. Only what is new is announced."""
    return [alert.cause for alert in (*_slowness(this, first, serving), *_shortages(this, first, serving))]


def _slowness(this: Round, first: Check, serving: Sequence[Check]) -> list[Alert]:
    """The replicas share their load, so they share one fault."""
    fault = Fault("slow", this.service, first.state.current.id if first.state.current else "")
    causes, unjudged = [], 1 + len(first.in_step)
    for found in serving:
        try:
            cause = why_slow(this.fleet, found.state, this.service, first.nodes)
        except Interrupted:
            raise
        except PreheatError:
            continue
        unjudged -= 1
        causes += [f"replica {found.state.service}: {cause}" if first.in_step else cause] if cause else []
    this.mended("slow", but=fault if causes or unjudged else None)
    top, again = this.fleet.command("top"), this.fleet.command("start", this.service, "--force")
    hint = f"`{top}` shows its load. If that is high, add a replica. If not, `{again}` relaunches it."
    alerts = [Alert("slow", "slow", "; ".join(causes), hint, fault)] if causes else []
    this.tell(alerts)
    return alerts


def _shortages(this: Round, first: Check, serving: Sequence[Check]) -> list[Alert]:
    drained = first.surveyed.drained if first.surveyed else {}
    nodes = {node.name: node for found in serving for node in found.nodes if node.name not in drained}
    gauges = read_gauges(this.fleet, list(nodes.values()))
    clear = {gauge.alert.fault for gauge in gauges if gauge.is_clear}
    this.faults.close(lambda fault: fault in clear)
    alerts = [gauge.alert for gauge in gauges if gauge.is_low]
    for event in dict.fromkeys(alert.event for alert in alerts):
        this.tell([alert for alert in alerts if alert.event == event])
    return alerts
