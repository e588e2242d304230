"""A rank, changed so that it can run beside the release that serves. Pure."""

from __future__ import annotations

import inspect
import json
import re
from collections.abc import Sequence

from preheat.engines.rehearsal import DryRun, Rehearsal, probe
from preheat.planning.plan import ContainerOptions, RankSpec
from preheat.planning.storage import on_host
from preheat.spec.flags import Flags

NOTHING = ("/bin/sh", "-c", ":")
_NO_GPUS = {"NVIDIA_VISIBLE_DEVICES": "void", "AMD_VISIBLE_DEVICES": "void"}
_HIDDEN_GPUS = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}
# The engine may be in a virtual environment, which only its script's first line names.
_UNDER_ITS_PYTHON = (
    'script=$(command -v "$1") && read -r line < "$script" && case $line in "#!"*python*) '
    'exec ${line#??} -c "$2" "$3" "$script";; esac; '
    f"""echo '{probe.MARK}{{"wrapper": true}}'"""
)


def probe_command(
    rank: RankSpec, entrypoint: Sequence[str], engine: str, how: Rehearsal | DryRun
) -> tuple[str, ...] | None:
    """None where the entrypoint is plainly not the engine's own."""
    program, *rest = entrypoint or ("",)
    if isinstance(how, DryRun):
        is_its_own = program.rpartition("/")[2] == how.program
        return (*entrypoint, *rank.args, *how.last_words) if is_its_own else None
    is_python = re.fullmatch(r"python[\d.]*", program.rpartition("/")[2])
    if is_python and rest[:1] == ["-u"]:
        del rest[0]
    module = rest[1] if is_python and len(rest) > 1 and rest[0] == "-m" else None
    packages = tuple(name.partition(".")[0] for name in how.modules)
    if module not in how.modules and not program.rpartition("/")[2].startswith(packages):
        return None
    job = {
        "module": module,
        "words": [*rest[2 if module else 0 :], *rank.args],
        "model": Flags.parse(rank.args, engine).value("model") or rank.args[0],
        "files": _files(rank),
        "modules": how.modules,
        "parser": how.parser,
        "model_argument": how.model_argument,
        "plugin_groups": how.plugin_groups,
        "checks": inspect.getsource(how.checks) if how.checks else "",
    }
    source = inspect.getsource(probe)
    if module:
        return (program, "-c", source, json.dumps(job))
    return ("/bin/sh", "-c", _UNDER_ITS_PYTHON, "preheat-probe", program, source, json.dumps(job))


def _files(rank: RankSpec) -> dict[str, str]:
    """By the paths that the engine is given. Those on the node belong to the release that serves."""
    folder = next((mount.container for mount in rank.mounts if mount.kind == "files"), "")
    return {
        f"{folder}/{file.host.rpartition('/')[2]}": file.content.replace("{secret}", '"rehearsal"')
        for file in rank.files
    }


def in_container(rank: RankSpec, command: Sequence[str]) -> RankSpec:
    """With no GPU, privilege or port of the host's, and nothing of the node's to write to."""
    options = ContainerOptions(
        # A mod may download what it installs.
        network="bridge" if rank.mods else "none",
        user=rank.options.user,
        cap_add=rank.options.cap_add,
        security_opt=rank.options.security_opt,
    )
    mounts = [m.model_copy(update={"read_only": True}) for m in rank.mounts if m.kind not in ("jit", "files")]
    env = rank.env | _NO_GPUS
    return _running(rank, command, options=options, mounts=tuple(mounts), env=env)


def as_process(rank: RankSpec, command: Sequence[str]) -> RankSpec:
    """Its compile caches move to its working folder, which is temporary."""
    caches = tuple(mount.model_copy(update={"host": "./jit"}) for mount in rank.mounts if mount.kind == "jit")
    env = {name: on_host(value, caches) for name, value in rank.env.items()}
    return _running(rank, command, env=env | _HIDDEN_GPUS, mods=())


def with_gpus_alone(rank: RankSpec) -> RankSpec:
    """It asks Docker for the rank's devices, and does nothing with them."""
    apart = {"network": "none", "ipc": None, "shm_size": None}
    return _running(rank, NOTHING, options=rank.options.model_copy(update=apart), mounts=(), mods=())


def _running(rank: RankSpec, command: Sequence[str], **changes: object) -> RankSpec:
    return rank.model_copy(update={"entrypoint": tuple(command), "args": (), **changes})
