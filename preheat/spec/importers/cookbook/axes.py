"""What each knob of the playground does to a launch."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from preheat.errors import InputError
from preheat.spec.importers.cookbook.entry import Entry, Facts
from preheat.spec.importers.cookbook.knobs import Knob, Pick, Picks
from preheat.spec.importers.cookbook.launch import Invocation, env_in, flags_in
from preheat.spec.importers.cookbook.rules import facts_of, in_effect

SPECULATION = ("--speculative-", "--enable-linear-replayssm-spec", "--linear-replayssm-cache-len")
_NEEDS_ATTENTION_DP = ("--enable-dp-lm-head", "--enable-dp-attention-local-control-broadcast")
_CONTEXT_PARALLEL = (
    *(f"--enable-{kind}prefill-context-parallel" for kind in ("", "nsa-", "dsa-")),
    *(f"--{kind}prefill-cp-mode" for kind in ("", "nsa-", "dsa-")),
    *("--enable-prefill-cp", "--cp-strategy", "--attn-cp-size"),
)


@dataclass(frozen=True)
class Playground:
    config: Entry
    knobs: Mapping[str, Knob]
    picks: Picks
    selection: Facts
    notes: list[str]

    def axis(self, name: str) -> Entry:
        return self.config["playgroundFeatures"][name]

    def picked(self, axis: str) -> dict[str, Pick]:
        return {name: pick for name, pick in self.picks.items() if pick.knob.axis == axis}

    def facts(self, launch: Invocation) -> Facts:
        return facts_of(launch, self.selection, self.knobs)

    def rows(self, launch: Invocation) -> dict[str, object]:
        """The value of each flag select, which the functions of the others may read."""
        values: dict[str, object] = {}
        for name, knob in self.knobs.items():
            if knob.axis == "flagSelects":
                word = self.picks[name].value if name in self.picks else in_effect(knob, launch)
                default = knob.rows[0]["default"].given(self.selection).value
                values[name] = knob.options[word].id if word else default
        return values


def attention(launch: Invocation, ground: Playground) -> Invocation:
    picks = ground.picked("attention")
    if "tp" in picks:
        launch = launch.with_size("--tp-size", picks["tp"].value)
    if "cp" in picks or "cpStrategy" in picks:
        launch = _context_parallel(launch, ground, picks)
    for rule in ground.axis("attention")["knobs"].option("dpAttn")["forceOff"].entries:
        if rule["when"].matches(ground.facts(launch)) and launch.attention_dp > 1:
            ground.notes.append(f"the config turns attention DP off: {rule['reason'].text}")
            return _no_attention_dp(launch, ground).without_env(*rule["stripEnv"].texts)
    if "dpAttn" not in picks:
        return launch
    size = picks["dpAttn"].value
    if size in ("off", "0"):
        return _no_attention_dp(launch, ground)
    if _spells_attn_dp(launch, ground.config):
        return launch.with_size("--attn-dp-size", size)
    return launch.with_size("--dp-size", size).with_flags("--enable-dp-attention")


def _spells_attn_dp(launch: Invocation, config: Entry) -> bool:
    """A cell with no attention DP takes the spelling of the others, which run on the same images."""
    if launch.flags.has("enable-dp-attention", "attn-dp-size"):
        return launch.flags.has("attn-dp-size")
    return "--attn-dp-size" in json.dumps(config["cells"].value)


def _no_attention_dp(launch: Invocation, ground: Playground) -> Invocation:
    for flag in _NEEDS_ATTENTION_DP:
        if flag in launch.flags.words:
            ground.notes.append(f"left out {flag}, which needs attention DP")
    if launch.flags.has("enable-dp-attention"):
        launch = launch.without("--dp-size", "--enable-dp-attention")
    return launch.without("--attn-dp-size", *_NEEDS_ATTENTION_DP)


def _context_parallel(launch: Invocation, ground: Playground, picks: Picks) -> Invocation:
    facts = ground.facts(launch)
    if "cp" not in picks and not facts["cpOn"]:
        raise InputError(f"{picks['cpStrategy']} needs context parallelism; set cp too")
    size = picks["cp"].value if "cp" in picks else launch.flags.value("attn-cp-size") or "2"
    strategy = picks["cpStrategy"].value if "cpStrategy" in picks else facts["cpStrategy"]
    launch = launch.without(*_CONTEXT_PARALLEL)
    if size in ("off", "1"):
        return launch
    return launch.with_flags(f"--attn-cp-size {size} --enable-prefill-cp --cp-strategy {strategy}")


def moe(launch: Invocation, ground: Playground) -> Invocation:
    picks = ground.picked("moe")
    if "moe" in picks:
        launch = launch.without("--moe-a2a-backend", "--moe-runner-backend")
        launch = launch.without_env(*_all_options(picks["moe"].knob).env).plus(
            Invocation.of(picks["moe"].option)
        )
    if "megamoeQuant" in ground.knobs and ("moe" in picks or "megamoeQuant" in picks):
        launch = _megamoe_quant(launch, ground.knobs["megamoeQuant"], picks, ground)
    if "ep" in picks:
        size = picks["ep"].value
        launch = launch.without("--ep-size") if size in ("off", "1") else launch.with_size("--ep-size", size)
    return launch


def _megamoe_quant(launch: Invocation, knob: Knob, picks: Picks, ground: Playground) -> Invocation:
    word = picks[knob.name].value if knob.name in picks else in_effect(knob, launch) or "w4a8"
    owned = _all_options(knob)
    launch = launch.without(*(flag.spelling for flag in owned.flags)).without_env(*owned.env)
    if launch.flags.value("moe-a2a-backend") == "megamoe":
        launch = launch.without_env(*ground.axis("moe")["megamoeQuant"]["stripEnv"].texts)
        return launch.plus(Invocation.of(Pick(knob, word).option))
    if knob.name in picks:
        raise InputError(f"{picks[knob.name]} needs moe=megamoe")
    return launch


def parsers(launch: Invocation, ground: Playground) -> Invocation:
    for name, pick in ground.picked("parsers").items():
        flags = flags_in([ground.axis("parsers")["items"].option(name)["flag"].text])
        launch = launch.without(*(flag.spelling for flag in flags))
        launch = launch.plus(Invocation(flags)) if pick.value == "on" else launch
    return launch


def speculative(launch: Invocation, ground: Playground) -> Invocation:
    for pick in ground.picked("speculative").values():
        launch = launch.without(*SPECULATION).plus(Invocation.of(pick.option, ground.selection))
    return launch


def hisparse(launch: Invocation, ground: Playground) -> Invocation:
    picks, axis = ground.picked("hisparse"), ground.axis("hisparse")
    if not picks or ground.selection.get("pdMode") == "prefill":
        return launch
    if "hisparse" in picks and picks["hisparse"].value == "off":
        return launch.without("--enable-hisparse", "--hisparse-config")
    if ground.selection.get("pdMode") != "decode":
        raise InputError("hisparse runs on decode servers only; set pdDisagg=on too")
    ratio = picks["hisparseRatio"].option.id if "hisparseRatio" in picks else axis["defaultHostRatio"].value
    settings = shlex.quote(json.dumps({**axis["config"].table, "host_to_device_ratio": ratio or 10}))
    return launch.with_flags(*axis["requiredFlags"].texts, f"--enable-hisparse --hisparse-config {settings}")


def flag_selects(launch: Invocation, ground: Playground) -> Invocation:
    picks, rows = ground.picked("flagSelects"), ground.rows(launch)
    for pick in (picks[name] for name in ground.knobs if name in picks):
        row, arguments = pick.knob.rows[0], (rows, ground.facts(launch))
        flags = pick.option["flags"]
        if flags.is_function and flags.given(*arguments).value is None:
            continue
        launch = launch.without(*row["stripPrefixes"].texts)
        launch = launch.without_env(*row["stripEnv"].texts, *_all_options(pick.knob).env)
        launch = launch.plus(Invocation.of(pick.option, *arguments))
    return launch


def _all_options(knob: Knob) -> Invocation:
    """Whatever any option of the knob writes out."""
    flags, env = (
        [text for each in knob.options.values() if not each[key].is_function for text in each[key].texts]
        for key in ("flags", "env")
    )
    return Invocation(flags_in(flags), env_in(env))
