"""The prefill and decode roles, and their router."""

from __future__ import annotations

import shlex
from itertools import takewhile
from typing import Any

from preheat.errors import InputError
from preheat.spec.flags import Flags
from preheat.spec.importers.cookbook.axes import SPECULATION, Playground
from preheat.spec.importers.cookbook.entry import Entry, Facts
from preheat.spec.importers.cookbook.knobs import ROLES
from preheat.spec.importers.cookbook.launch import Invocation, env_in, shell_words
from preheat.spec.importers.cookbook.rules import forbidden

_PORTS = {"prefill": 30000, "decode": 30100}
_SHARED = ("transfer-backend", "ib-device", "bootstrap-port")
_ADDRESSES = ("pd-disaggregation", "prefill", "decode", "host", "port")


def role_flags(launch: Invocation, ground: Playground) -> Invocation:
    role, axis, facts = ground.selection.get("pdMode"), ground.axis("pdDisagg"), ground.facts(launch)
    if role not in ROLES:
        return launch
    mode = axis["modes"].option(role)
    if reason := forbidden(mode, facts):
        raise InputError(f"the {role} role: {reason}")
    if facts["specAlgorithm"] in axis["incompatibleSpeculativeAlgorithms"].texts:
        launch = _without_speculation(launch, ground, facts["specAlgorithm"])
    special = [each for each in axis["roleOverrides"].entries if each["mode"].text == role]
    mode = next((each for each in special if each["when"].matches(facts)), mode)
    if mode["when"].allows(facts):
        launch = launch.without(*mode["stripFlags"].texts).plus(Invocation.of(mode))
    ground.notes.extend(
        f"the config says: {note['text'].text}"
        for note in axis["notes"].entries
        if note["when"].matches(facts) and role in str(note["mode"].value or role)
    )
    return _transfer(launch, ground, facts).with_flags(f"--disaggregation-mode {role} --port {_PORTS[role]}")


def _without_speculation(launch: Invocation, ground: Playground, algorithm: str) -> Invocation:
    reason = f"the config does not run {algorithm} with prefill and decode apart"
    for pick in ground.picked("speculative").values():
        raise InputError(f"{pick}: {reason}")
    ground.notes.append(f"left out speculative decoding: {reason}")
    return launch.without(*SPECULATION)


def _transfer(launch: Invocation, ground: Playground, facts: Facts) -> Invocation:
    axis = ground.axis("pdDisagg")

    def chosen(knob: str, flag: str, options: str) -> str | None:
        defaults = (str(each.id) for each in axis[options].entries if each["defaultWhen"].matches(facts))
        pick = ground.picks.get(knob)
        return pick.value if pick else launch.flags.value(flag) or next(defaults, None)

    first = next((str(each.id) for each in axis["transferBackends"].entries), "mooncake")
    backend = chosen("transferBackend", "disaggregation-transfer-backend", "transferBackends") or first
    device = chosen("ibDevice", "disaggregation-ib-device", "ibDevices")
    option = axis["transferBackends"].option(backend)
    if option["envWhen"].allows(facts):
        launch = launch.plus(Invocation(env=env_in(option["env"].texts)))
    if device and device != "auto":
        launch = launch.with_flags(f"--disaggregation-ib-device {shlex.quote(device)}")
    return launch.with_flags(f"--disaggregation-transfer-backend {shlex.quote(backend)}")


def as_one_service(prefill: dict[str, Any], decode: dict[str, Any]) -> dict[str, Any]:
    """From the recipe keys of each role. What they have in common is written once."""
    first, second = Flags.parse(prefill["args"]), Flags.parse(decode["args"])
    owned = [f"disaggregation-{name}" for name in ("mode", *_SHARED)]
    flags = Flags(
        tuple(flag for flag in first.without(*owned) if first.named(flag.name) == second.named(flag.name))
    )
    env = {name: value for name, value in prefill["env"].items() if decode["env"].get(name) == value}
    transfer = {name.replace("-", "_"): first.value(f"disaggregation-{name}") for name in _SHARED}
    table = {
        **({"host": prefill["host"]} if "host" in prefill else {}),
        "args": list(flags.words),
        "env": env,
        "disaggregation": {key: value for key, value in transfer.items() if value},
    }
    for role, keys, own in zip(ROLES, (prefill, decode), (first, second), strict=True):
        group = {key: value for key, value in keys.items() if key != "host"}
        group["args"] = list(own.without(*owned, *(flag.name for flag in flags)).words)
        group["env"] = {name: value for name, value in keys["env"].items() if name not in env}
        table[role] = [group]
    return table


def router_keys(axis: Entry, cell: Entry, facts: Facts, notes: list[str]) -> dict[str, Any]:
    special = [each for each in axis["routerOverrides"].entries if each["when"].matches(facts)]
    sources = (cell["router"], *special[:1], axis["router"])
    port, command = (
        next((each[key].text for each in sources if each[key]), "") for key in ("port", "command")
    )
    keys: dict[str, Any] = {"port": int(port) if port.isdecimal() else port} if port else {}
    # A copy from a web page has blank lines between the continued ones.
    words = [word for line in command.splitlines() for word in shell_words(line.rstrip(" \\"))]
    program = list(takewhile(lambda word: not word.startswith("--"), words))
    flags = Flags.parse(words[len(program) :])
    if not flags.has("pd-disaggregation"):
        if command:
            notes.append(f"not carried, as preheat runs sglang-router: {' '.join(words)}")
        return keys
    router = {
        "entrypoint": [word for word in program if "=" not in word],
        "args": list(flags.without(*_ADDRESSES).words),
        "env": dict(word.split("=", 1) for word in program if "=" in word),
    }
    if flags.has("pool-idle-timeout-secs"):
        notes.append("the router's --pool-idle-timeout-secs is kept, though sglang-router 0.3.2 lacks it")
    return keys | {"router": {key: value for key, value in router.items() if value}}
