"""The API key that a service runs under. A record holds its hash, so that no other is used by mistake."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import posixpath
from collections.abc import Iterable, Iterator, Sequence

from pydantic import SecretStr

from preheat.agent.store import files
from preheat.errors import PreheatError
from preheat.nodes.fleet import Fleet, attempts
from preheat.nodes.node import Node
from preheat.nodes.runtime import runtime_of
from preheat.nodes.units import Unit
from preheat.planning.plan import Api, Plan, RankSpec
from preheat.secrets import Secrets, hash_of_key, is_key
from preheat.state.ledger import read_documents, service_folder
from preheat.state.records import KeyChange, Release, ServiceState
from preheat.state.release_secrets import hide_secrets
from preheat.state.survey import Survey

KEY_CHANGES: dict[KeyChange, str] = {
    "added": "this deploy adds an API key: clients that send none will be refused",
    "changed": "this deploy changes the API key: clients that send the old one will be refused",
    "removed": "this deploy removes the API key: anyone who can reach the service may call it",
}
_KEPT = "way-back.key"


def hash_for(key: SecretStr, state: ServiceState, secrets: Secrets) -> str:
    """The record's own, if it has one of this key: two releases then share a key when they share a hash."""
    hashes = filter(None, (each.plan.api.key_hash for each in (state.current, state.pending) if each))
    return next((each for each in hashes if is_key(key, each)), None) or hash_of_key(key, secrets.salt)


def key_change(old: Api, new: Api) -> KeyChange | None:
    if bool(old.key_secret) != bool(new.key_secret):
        return "added" if new.key_secret else "removed"
    return "changed" if old.key_hash and new.key_hash and old.key_hash != new.key_hash else None


def with_keys(
    fleet: Fleet, surveyed: Survey, service: str, others: Iterable[str] = (), first: str | None = None
) -> Survey:
    """Have the run's secrets hold what these services need. A record with no hash is given one.

    A replica that has no record yet uses the credentials of the `first`.
    """
    state = surveyed.state(service)
    if not state.releases and first:
        state = surveyed.state(first)
    last = state.current or state.pending
    fleet.secrets.inherit(last.credentials if last else None)
    states = dict(surveyed.states)
    for name in {service, *others} & states.keys():
        hide_secrets(states[name], fleet.secrets)
        for release in filter(None, (states[name].current, states[name].pending)):
            states[name] = _with_key(fleet, surveyed, states[name], release)
    return dataclasses.replace(surveyed, states=states)


def keep_key(nodes: Sequence[Node], release: Release, secrets: Secrets) -> None:
    """Until the switch has ended: the run that has to undo it may know the key only from the ranks."""
    plan = release.plan
    if (
        plan.api.key_secret
        and plan.api.key_hash
        and (key := secrets.find_key(plan.api.key_secret, plan.api.key_hash))
    ):
        data = json.dumps(key.get_secret_value()).encode()
        own = [node for node in nodes if node.name in plan.nodes]
        attempts(own, lambda node: node.remote(files.write, payload=data)(_kept(node, plan), 0o600))


def drop_kept_key(nodes: Sequence[Node], plan: Plan) -> None:
    attempts(nodes, lambda node: node.remote(files.remove)([_kept(node, plan)]))


def _kept(node: Node, plan: Plan) -> str:
    return f"{service_folder(node, plan.service)}/{_KEPT}"


def _with_key(fleet: Fleet, surveyed: Survey, state: ServiceState, release: Release) -> ServiceState:
    api = release.plan.api
    if not api.key_secret or (api.key_hash and fleet.secrets.find_key(api.key_secret, api.key_hash)):
        return state
    found = _keys_on_nodes(fleet, surveyed, release)
    key = next((key for key in found if not api.key_hash or is_key(key, api.key_hash)), None)
    if key is None:
        return state
    fleet.secrets.learn_key(key)
    hashed = release.with_key_hash(api.key_hash or hash_for(key, state, fleet.secrets))
    return state.with_each_release(lambda each: hashed if each == release else each)


def _keys_on_nodes(fleet: Fleet, surveyed: Survey, release: Release) -> Iterator[SecretStr]:
    """With no hash to check against, only the release's own ranks can be believed."""
    plan = release.plan
    for unit in surveyed.units_of(plan.service):
        rank = surveyed.rank_of(unit)
        if rank and (plan.api.key_hash or unit.fingerprint == plan.fingerprint):
            with contextlib.suppress(PreheatError, ValueError):
                yield from _keys_of_rank(fleet.node(unit.node), unit, rank, str(plan.api.key_secret))
    nodes = fleet.nodes(name for name in surveyed.views if name not in surveyed.unread)
    with contextlib.suppress(PreheatError, ValueError):
        kept = read_documents(nodes, plan.service, _KEPT) if plan.api.key_hash else {}
        yield from (SecretStr(json.loads(text)) for text in kept.values())


def _keys_of_rank(node: Node, unit: Unit, rank: RankSpec, secret: str) -> Iterator[SecretStr]:
    variables = [variable for variable, name in rank.secret_env.items() if name == secret]
    for entry in runtime_of(node, unit.runtime).environment(unit) if variables else ():
        variable, _, value = entry.partition("=")
        if variable in variables:
            yield SecretStr(value)
    for file in (file for file in rank.files if file.secret == secret):
        before, _, after = file.content.partition("{secret}")
        for text in node.remote(files.read)(*posixpath.split(file.host)).values():
            yield SecretStr(json.loads(text.removeprefix(before).removesuffix(after)))
