"""Which release of a service is meant by the start of an id or of an image's digest. Pure."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from preheat.errors import InputError, Refused
from preheat.state.records import ServiceState

_MOST_LISTED = 5


@dataclass(frozen=True)
class _Listed:
    id: str
    digest: str
    served: bool
    failure: str | None = None

    def __str__(self) -> str:
        return f"{self.id} ({self.digest[:12]})" if self.digest else self.id


def release_named(state: ServiceState, name: str) -> str:
    """The id of a release that has served. Of several with one image, a digest names the last to serve."""
    listed, start = _listed(state), name.strip().lower()
    roles = {"current": state.current, "previous": state.previous}
    start = release.id if (release := roles.get(start)) else start
    found = _matching(listed, start)
    if not found:
        said = f"{state.service} has no release whose id or image digest starts with {name.strip()!r}"
        raise InputError(said, hint=_those_that_served(listed))
    if len(found) > 1:
        said = f"{name.strip()!r} fits {len(found)} releases of {state.service}"
        raise InputError(said, hint=f"Give more of the id or the digest: {_in_words(found)}.")
    if not found[0].served:
        why = f"it failed: {found[0].failure}" if found[0].failure else "it has not passed its gates"
        said = f"release {found[0].id} of {state.service} never served, as {why}"
        raise Refused(said, hint=f"To try it again, deploy its recipe. {_those_that_served(listed)}")
    return found[0].id


def _listed(state: ServiceState) -> list[_Listed]:
    """The last to serve, or to fail, comes first."""
    served = {release.id for release in (state.current, state.previous) if release}
    # Only a release that has served can be started, stopped or gone back to.
    served |= {event.release for event in state.history if event.release and event.action != "deploy"}
    sightings = [
        *((each.id, each.image_digest, None) for each in state.releases),
        *((e.release, e.image_digest, None) for e in reversed(state.history) if e.is_success),
        *((e.release, e.image_digest, e.message) for e in reversed(state.history) if not e.is_success),
    ]
    found: dict[str, _Listed] = {}
    for name, digest, message in sightings:
        if name and name not in found:
            found[name] = _Listed(name, (digest or "").removeprefix("sha256:"), name in served, message)
    return list(found.values())


def _matching(listed: list[_Listed], start: str) -> list[_Listed]:
    digits = start.removeprefix("sha256:")
    by_digest: dict[str, _Listed] = {}
    for each in sorted(listed, key=lambda each: not each.served):
        if digits and each.digest.startswith(digits):
            by_digest.setdefault(each.digest, each)
    by_id = (each for each in listed if start and each.id.startswith(start))
    return list(dict.fromkeys((*by_id, *by_digest.values())))


def _those_that_served(listed: list[_Listed]) -> str:
    served = [each for each in listed if each.served]
    return f"These have served, the latest first: {_in_words(served)}." if served else "None has served yet."


def _in_words(releases: Iterable[_Listed]) -> str:
    names = list(map(str, releases))
    more = f", and {len(names) - _MOST_LISTED} more in its history" * (len(names) > _MOST_LISTED)
    return ", ".join(names[:_MOST_LISTED]) + more
