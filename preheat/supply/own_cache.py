"""A compile cache of one record's own, in place of the image's, which its neighbours go on using.

They are numbered, since the record's old release may still run on the one before. The last is in use.
"""

from __future__ import annotations

import posixpath

from preheat.agent.store import files, jit
from preheat.nodes.node import Node
from preheat.planning.names import slug
from preheat.planning.plan import Mount, Plan, RankSpec
from preheat.planning.storage import on_host


def names(plan: Plan) -> set[str]:
    """What its own caches are called, before the number."""
    return {posixpath.basename(_stem(plan, node)) for node in plan.nodes}


def folders(node: Node, plan: Plan) -> list[str]:
    """The image's cache, then the record's own from the oldest."""
    shared, stem = plan.layout(node.name).jit_cache, _stem(plan, node.name)
    if not plan.allocation:
        return [shared]
    listed = (name.rpartition(".") for name in node.remote(files.list_folder)(posixpath.dirname(shared)))
    numbers = [int(end) for name, _, end in listed if name == posixpath.basename(stem) and end.isdecimal()]
    return [shared, *(f"{stem}.{number}" for number in sorted(numbers))]


def in_use(node: Node, plan: Plan) -> str:
    return folders(node, plan)[-1]


def begin(node: Node, plan: Plan) -> str:
    """Put an empty one in use."""
    _, *own = folders(node, plan)
    folder = f"{_stem(plan, node.name)}.{int(own[-1].rpartition('.')[2]) + 1 if own else 1}"
    node.remote(jit.create)(folder)
    return folder


def with_cache_in_use(node: Node, plan: Plan, rank: RankSpec) -> RankSpec:
    shared, folder = plan.layout(node.name).jit_cache, in_use(node, plan)
    if folder == shared:
        return rank
    mounts = tuple(m.model_copy(update={"host": folder}) if m.kind == "jit" else m for m in rank.mounts)
    if rank.image:
        return rank.model_copy(update={"mounts": mounts})
    # A process is given the node's own paths.
    moved = (Mount(host=folder, container=shared),)
    env = {name: on_host(value, moved) for name, value in rank.env.items()}
    args = tuple(on_host(word, moved) for word in rank.args)
    return rank.model_copy(update={"mounts": mounts, "env": env, "args": args})


def _stem(plan: Plan, node: str) -> str:
    return f"{plan.layout(node).jit_cache}.own-{slug(plan.service)}"
