"""Starting a release's ranks on one node, from its record alone."""

from __future__ import annotations

import functools
import json
import shlex
from collections.abc import Callable

from preheat.agent.store import files, records
from preheat.errors import Refused
from preheat.nodes.facts import fabric_facts
from preheat.nodes.node import AgentError, Node
from preheat.nodes.runtime import runtime_of
from preheat.nodes.units import UnitSpec
from preheat.placement.free_memory import fitted
from preheat.planning.fabric import redetect
from preheat.planning.plan import RankFile
from preheat.progress import Report, unreported
from preheat.ranks.page_cache import make_room
from preheat.state.records import Release
from preheat.state.release_secrets import secret_of
from preheat.supply import jit_cache, own_cache
from preheat.supply.aiter import link_prebuilt_kernels
from preheat.supply.images.local import has_image
from preheat.supply.mounts import has_mods, make_folders, with_present_mounts
from preheat.supply.weights.delivery import check_weights


def launch_ranks(node: Node, release: Release, report: Report = unreported) -> None:
    plan, image = release.plan, release.pins.image
    make_folders(node, plan)
    jit_cache.clear_stale_locks(node, release)
    make_room(node, release, report)
    facts, node_id = fabric_facts(node), node.remote(records.node_id)(node.data_dir)
    secret = functools.partial(secret_of, plan, secrets=node.secrets, block=release.credentials)
    for rank in (
        own_cache.with_cache_in_use(node, plan, each) for each in plan.ranks if each.node == node.name
    ):
        for file in rank.files:
            node.remote(files.write, payload=_filled(file, secret))(file.host, 0o600, durable=False)
        link_prebuilt_kernels(node, rank)
        spec = UnitSpec(
            rank=with_present_mounts(node, fitted(node, plan, redetect(rank, facts))),
            service=plan.service,
            release=release.id,
            fingerprint=plan.fingerprint,
            image=image.local_tag if image else None,
            node_id=node_id,
            shares_node=bool(plan.allocation),
        )
        secrets = {variable: secret(name) for variable, name in rank.secret_env.items()}
        runtime_of(node, plan.runtime).start(spec, secrets)


def check_startable(node: Node, release: Release) -> None:
    """Refuse unless the node still has all that a recorded release needs."""
    image = release.pins.image
    again = f"`preheat start {shlex.quote(release.plan.command_name)}` fetches it again."
    if image and not has_image(node, image):
        raise Refused(
            f"the image of release {release.id} is gone: {image.reference}", node=node.name, hint=again
        )
    if not has_mods(node, release.plan):
        raise Refused(f"the mods of release {release.id} are gone", node=node.name, hint=again)
    try:
        check_weights(node, release.plan, release.pins)
    except AgentError as error:
        raise Refused(error.message, node=node.name, hint=error.hint) from error


def _filled(file: RankFile, secret: Callable[[str], str]) -> bytes:
    return (
        file.content.replace("{secret}", json.dumps(secret(file.secret))) if file.secret else file.content
    ).encode()
