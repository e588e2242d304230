"""What a config forbids. Its web page enforces only some of these rules."""

from __future__ import annotations

from collections.abc import Mapping

from preheat.spec.importers.cookbook.entry import Entry, Facts
from preheat.spec.importers.cookbook.knobs import Knob, Pick
from preheat.spec.importers.cookbook.launch import Invocation

_SIZES = {"tp": "tensor-parallel-size", "cp": "attn-cp-size", "ep": "expert-parallel-size"}
_ONLY = {"requiresHw": "hw", "onlyHw": "hw"}
_EXCEPT = {"excludesHw": "hw", "excludesStrategy": "strategy"}


def facts_of(launch: Invocation, selection: Facts, knobs: Mapping[str, Knob]) -> Facts:
    """What a rule can test."""
    algorithm = launch.flags.value("speculative-algorithm")
    preset = in_effect(knobs["speculative"], launch) if "speculative" in knobs else None
    return {
        "pdMode": "off",
        "spec": preset or (algorithm or "off").lower(),
        **selection,
        "dpAttnOn": launch.attention_dp > 1,
        "cpOn": any(flag.name.endswith(("prefill-cp", "prefill-context-parallel")) for flag in launch.flags),
        "cpStrategy": launch.flags.value("cp-strategy") or "interleave",
        "effTp": launch.size("tensor-parallel-size"),
        "specAlgorithm": algorithm and algorithm.upper(),
    }


def in_effect(knob: Knob, launch: Invocation) -> str | None:
    """The option that the flags already amount to."""
    if knob.name in (*_SIZES, "dpAttn") and knob.axis in ("attention", "moe"):
        size = launch.size(_SIZES[knob.name]) if knob.name in _SIZES else launch.attention_dp
        return str(size) if size > 1 else None
    present = {(flag.name, flag.values) for flag in launch.flags}
    algorithm = launch.flags.value("speculative-algorithm") if knob.axis == "speculative" else None
    scores: dict[str, int] = {}
    for word, option in knob.options.items():
        flags = Invocation().flags if option["flags"].is_function else Invocation.of(option).flags
        if flags.items and all((flag.name, flag.values) in present for flag in flags):
            scores[word] = len(flags.items)
        elif algorithm and flags.value("speculative-algorithm") == algorithm:
            scores[word] = 0
    return max(scores, key=scores.__getitem__, default=None)


def forbidden(entry: Entry, facts: Facts) -> str | None:
    """The config's reason against a row or an option, if it has one."""
    for key, fact in _ONLY.items():
        if entry[key] and facts.get(fact) not in entry[key].texts:
            return f"the config offers it only on {', '.join(entry[key].texts)}"
    for key, fact in _EXCEPT.items():
        if facts.get(fact) in entry[key].texts:
            return f"the config rules it out on {facts.get(fact)}"
    for rule in (entry["disable"], entry["disabled"], entry["hide"]):
        for case in rule.entries if isinstance(rule.value, list) else [rule]:
            if case.value is True or (case["when"] or case).matches(facts):
                reason = case["reason"].text or entry["disableReason"].given(facts).text
                return reason or "the config disables it here"
    return None


def shown(entry: Entry, facts: Facts, *more: object) -> bool:
    return not entry["showWhen"].is_function or bool(entry["showWhen"].given(facts, *more))


def objection(pick: Pick, facts: Facts, knobs: Mapping[str, Knob], rows: Mapping[str, object]) -> str | None:
    option = pick.option
    # A hidden row may still be switched off: that asks for nothing.
    is_off = pick.value == "off" and not (option["flags"] or option["env"])
    for entry in (option,) if is_off else (*pick.knob.rows, option):
        if reason := forbidden(entry, facts):
            return reason
        if not shown(entry, facts, rows, rows):
            return _when_shown(entry, facts, knobs, rows)
    for rule in pick.knob.rows[-1]["forceOff"].entries:
        if not is_off and rule["when"].matches(facts):
            return rule["reason"].text or "the config keeps it off here"
    return None


def _when_shown(entry: Entry, facts: Facts, knobs: Mapping[str, Knob], rows: Mapping[str, object]) -> str:
    enabling = [
        f"{knob.name}={word}"
        for knob in knobs.values()
        if knob.axis in ("speculative", "overlayDims")
        for word, option in knob.options.items()
        if shown(entry, {**facts, "spec" if knob.axis == "speculative" else knob.name: option.id}, rows, rows)
    ]
    if enabling:
        return f"the config offers it only with {' or '.join(enabling)}"
    return f"the config offers it only when {' '.join(entry['showWhen']['source'].text.split())}"
