"""A rank's container: its command and its options."""

from __future__ import annotations

from preheat.engines import Engine
from preheat.planning.pins import ImagePin
from preheat.planning.plan import ContainerOptions
from preheat.spec.cluster import Cluster
from preheat.spec.hardware import Hardware
from preheat.spec.recipe import Recipe

# An entrypoint made only of these words runs whatever it is given, and starts no engine.
_PASS_THROUGH = frozenset(
    ("nvidia_entrypoint.sh", "bash", "sh", "env", "tini", "dumb-init", "-c", "-l", "-lc", "-g", "-s", "--")
)
_RDMA_ULIMITS = {"memlock": -1, "stack": 67108864}
# Only a ceiling: a tmpfs takes memory as it fills.
_PRIVATE_SHM = "32g"


def entrypoint(
    recipe: Recipe, cluster: Cluster, engine: Engine, image: ImagePin | None
) -> tuple[str, ...] | None:
    if recipe.entrypoint or cluster.runtime == "process":
        return recipe.entrypoint or engine.command
    if image is None or image.entrypoint is None:
        return None
    starts_nothing = all(word.rpartition("/")[2] in _PASS_THROUGH for word in image.entrypoint)
    return engine.command if starts_nothing else None


def container_options(
    recipe: Recipe, cluster: Cluster, hardware: Hardware, image: ImagePin | None, *, rdma: bool
) -> ContainerOptions:
    if cluster.runtime == "process":
        return ContainerOptions()
    rdma = rdma and hardware.vendor is not None
    ulimits = {**hardware.ulimits, **(_RDMA_ULIMITS if rdma else {})}
    chosen = {
        key: value for table in (cluster.docker, recipe.docker) for key, value in table if value is not None
    }
    chosen["ulimits"] = ulimits | (cluster.docker.ulimits or {}) | (recipe.docker.ulimits or {})
    user = chosen.get("user") or (image and image.user) or "root"
    # When that user's last session on the host ends, logind deletes its semaphores from the host's /dev/shm.
    private = bool(recipe.shm_size) or user.partition(":")[0] not in ("root", "0")
    ipc = chosen.get("ipc", None if private else "host")
    return ContainerOptions(
        gpus=hardware.vendor == "nvidia",
        privileged=hardware.privileged,
        ipc=ipc,
        shm_size=None if ipc == "host" else recipe.shm_size or _PRIVATE_SHM,
        devices=(*hardware.devices, *(["/dev/infiniband"] if rdma else [])),
        group_add=hardware.group_add,
        cap_add=(*hardware.cap_add, *(["IPC_LOCK"] if rdma else [])),
        security_opt=hardware.security_opt,
    ).model_copy(update=chosen)
