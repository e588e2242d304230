"""One server of a cell: its flags, its overlays, then the knobs, all checked against the rules."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from preheat.errors import InputError
from preheat.spec.importers.cookbook import axes
from preheat.spec.importers.cookbook.cells import Cell
from preheat.spec.importers.cookbook.disaggregation import role_flags
from preheat.spec.importers.cookbook.entry import Entry, Facts
from preheat.spec.importers.cookbook.hicache import hicache
from preheat.spec.importers.cookbook.knobs import Knob, Pick, Picks, options_of, word_for
from preheat.spec.importers.cookbook.launch import Invocation
from preheat.spec.importers.cookbook.rules import facts_of, forbidden, in_effect, objection, shown

_STEPS = (
    *(axes.attention, axes.moe, axes.parsers, axes.speculative),
    *(role_flags, axes.hisparse, hicache, axes.flag_selects),
)


@dataclass(frozen=True)
class Server:
    cell: Entry
    selection: Facts
    launch: Invocation
    verified: bool


def server_for(
    config: Entry, knobs: Mapping[str, Knob], cell: Cell, picks: Picks, role: str | None, notes: list[str]
) -> Server:
    selection, overlays = _overlaid(config, {**cell.match, **({"pdMode": role} if role else {})}, picks)
    entry = config["resolveRecipe"].given(cell.entry.value, selection) or cell.entry
    if entry["redirect"]:
        raise InputError(f"the cell holds no command. It says: {entry['warn'].given(selection).text}")
    base = Invocation.of(entry, selection)
    for option in overlays:
        base = base.without(*option["stripPrefixes"].given(selection).texts)
    for option in overlays:
        base = base.plus(Invocation.of(option, selection))
    defaults = [row["id"].text for row in config["overlayDims"].entries if shown(row, selection)]
    if defaults := [name for name in defaults if name not in (*picks, "pdMode")]:
        notes.append(f"the config's defaults: {' '.join(f'{name}={selection[name]}' for name in defaults)}")
    ground = axes.Playground(config, knobs, picks, selection, notes)
    launch = base
    for step in _STEPS:
        launch = step(launch, ground)
    written_for = cell.match.get("pdMode", "off")
    launch = _within_the_rules(launch, facts_of(base, {**selection, "pdMode": written_for}, knobs), ground)
    for holder in (entry, *overlays, *(pick.option for pick in picks.values())):
        said = [holder[key].given(selection).text for key in ("warn", "note")]
        said.append(" ".join(holder["hints"].given(selection).texts))
        notes += [f"the config says: {text}" for text in said if text]
    status = entry["verificationStatus"].given(selection).text
    verified = status == "verified" if status else entry["verified"].given(selection).value is True
    return Server(entry, selection, launch, verified and launch.same_as(base))


def _overlaid(config: Entry, match: Facts, picks: Picks) -> tuple[Facts, list[Entry]]:
    """Every overlay has a value: the one picked, else its default, else the first that the cell allows."""
    rows = config["overlayDims"].entries
    fixed = {name: pick.option.id for name, pick in picks.items() if pick.knob.axis == "overlayDims"}
    fixed |= match
    selection = {row["id"].text: row["default"].given(match).value for row in rows} | fixed
    options = []
    for row in rows:
        name = row["id"].text
        open_ = [
            each
            for each in options_of(row, config).entries
            if shown(each, selection) and not forbidden(each, selection)
        ]
        if name not in fixed and selection[name] not in [each.id for each in open_]:
            selection[name] = next((each.id for each in open_), None)
        if shown(row, selection):
            options += [each for each in open_ if each.id == selection[name]]
        elif name == "pdMode" and name not in fixed:
            del selection[name]
    return selection, options


def _within_the_rules(launch: Invocation, before: Facts, ground: axes.Playground) -> Invocation:
    facts, rows = ground.facts(launch), ground.rows(launch)
    for pick in ground.picks.values():
        if reason := objection(pick, facts, ground.knobs, rows):
            alone = facts["pdMode"] == "prefill" and not pick.role and pick.knob.axis != "pdDisagg"
            if alone and pick.knob.axis == "hisparse":
                continue
            for_decode = alone and not objection(pick, {**facts, "pdMode": "decode"}, ground.knobs, rows)
            raise InputError(f"{pick}: {reason}", hint=f"Give decode.{pick} instead." if for_decode else None)
    for name, knob in ground.knobs.items():
        if name not in ground.picks and knob.axis in ("attention", "speculative", "moe", "flagSelects"):
            launch = _inherited(launch, knob, before, facts, ground.notes)
    return launch


def _inherited(launch: Invocation, knob: Knob, before: Facts, facts: Facts, notes: list[str]) -> Invocation:
    """A knob can break a rule about something that the cell already has."""
    word = in_effect(knob, launch)
    option = Pick(knob, word_for(word)).option
    rules = (option, *knob.rows[1:])
    reason = next(filter(None, (forbidden(each, facts) for each in rules)), None)
    if word is None or not reason or any(forbidden(each, before) for each in rules):
        return launch
    if knob.axis == "flagSelects" and not forbidden(option, {**facts, "pdMode": before["pdMode"]}):
        flags = Invocation.of(option).flags
        notes.append(f"left {' '.join(flags.words)} out of {facts['pdMode']}: {reason}")
        return launch.without(*(flag.spelling for flag in flags))
    raise InputError(f"the cell has {knob.name}={word}: {reason}", hint=f"Set {knob.name} too.")
