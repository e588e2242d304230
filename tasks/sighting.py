"""A look of the digest watch, and the faults that it shows to be mended."""

from __future__ import annotations

from preheat.state.survey import Survey
from preheat.tasks.rounds import Round
from preheat.upkeep.alerts import Fault
from preheat.upkeep.digest_watch import Sight, Sighting, look


def sight(this: Round, surveyed: Survey) -> Sighting:
    this.saw(surveyed)
    found = look(this.fleet, this.service, surveyed)
    if found.sight is not Sight.LOCKED:
        this.mended("watch", "record")
        this.faults.close(lambda fault: fault == Fault("registry", found.registry or ""))
        this.mended("update", but=failed_update(this, found))
    return found


def failed_update(this: Round, found: Sighting) -> Fault:
    """A digest that cannot be fetched or deployed is tried again and again, and is announced once."""
    return Fault("update", this.service, found.digest or "")
