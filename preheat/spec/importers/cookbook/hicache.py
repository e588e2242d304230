"""The three knobs of the hierarchical KV cache."""

from __future__ import annotations

from preheat.errors import InputError
from preheat.spec.importers.cookbook.axes import Playground
from preheat.spec.importers.cookbook.entry import Entry
from preheat.spec.importers.cookbook.launch import Invocation, env_in, flags_in


def hicache(launch: Invocation, ground: Playground) -> Invocation:
    """Choosing a backend or a write policy turns the cache on."""
    picks = {name: pick.value for name, pick in ground.picked("hicache").items()}
    if not picks:
        return launch
    axis = ground.axis("hicache")
    backend = picks.get("hicacheBackend") or launch.flags.value("hicache-storage-backend")
    policy = picks.get("hicacheWritePolicy") or launch.flags.value("hicache-write-policy")
    if axis["showWhen"].is_function:
        return _retuned(launch, backend, policy)
    required = Invocation(flags_in(axis["requiredFlags"].texts), env_in(axis["requiredEnv"].texts))
    for owned in (required, *map(Invocation.of, axis["backends"].entries)):
        launch = launch.without(*(flag.spelling for flag in owned.flags)).without_env(*owned.env)
    launch = launch.without("--enable-hierarchical-cache", "--hicache-")
    if picks.get("hicache") == "off":
        if len(picks) > 1:
            raise InputError("hicache=off leaves no cache to give a backend or a write policy")
        return launch
    backend = backend or axis["defaultBackend"].text
    launch = launch.with_flags(*_flags(axis, ground, backend, policy))
    return launch.plus(Invocation.of(axis["backends"].option(backend))).plus(required)


def _retuned(launch: Invocation, backend: str | None, policy: str | None) -> Invocation:
    """Where an overlay has set the cache up, its sizes and layout stay."""
    settings = {"--hicache-storage-backend": backend, "--hicache-write-policy": policy}
    return launch.with_flags(*(f"{flag} {value}" for flag, value in settings.items() if value))


def _flags(axis: Entry, ground: Playground, backend: str, policy: str | None) -> list[str]:
    amd = str(ground.selection.get("hw")).startswith("mi")
    for_role = [
        each
        for each in axis["roleOverrides"].entries
        if each["mode"].text == ground.selection.get("pdMode") and each["when"].allows(ground.selection)
    ]
    tuned = next(iter(for_role), axis["amdIo" if amd else ""])
    if backend and amd and axis["amdStorageFileOnly"] and backend != "file":
        raise InputError(f"hicacheBackend={backend}: on AMD the config offers only the file backend")
    flags = ["--enable-hierarchical-cache", f"--hicache-ratio {tuned['ratio'].text or 2}"]
    if not (amd and tuned):
        flags.append("--hicache-size 0")
    flags.append(f"--hicache-write-policy {policy or tuned['writePolicy'].text or 'write_through'}")
    if backend or (amd and tuned):
        flags.append(f"--hicache-mem-layout {tuned['memLayout'].text or 'page_first_direct'}")
        flags.append(f"--hicache-io-backend {tuned['ioBackend'].text or 'direct'}")
    if backend:
        flags.append(f"--hicache-storage-backend {backend}")
    if backend or tuned["prefetchPolicy"]:
        flags.append(f"--hicache-storage-prefetch-policy {tuned['prefetchPolicy'].text or 'wait_complete'}")
    return flags
