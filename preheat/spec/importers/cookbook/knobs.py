"""The knobs that a config offers, and the values that a person gives them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from preheat.errors import InputError
from preheat.spec.importers.cookbook.entry import Entry

ROLES = ("prefill", "decode")
_AXES = ("attention", "moe", "parsers", "speculative", "pdDisagg", "hicache", "hisparse", "flagSelects")
_SYNONYMS = {"true": "on", "yes": "on", "false": "off", "no": "off"}
_INHERIT = ("auto", "current", "inherit")
_OTHER_NAMES = {"spec": "speculative", "moebackend": "moe", "mmquant": "megamoequant", "pd": "pddisagg"}


@dataclass(frozen=True)
class Knob:
    name: str
    axis: str
    title: str
    options: Mapping[str, Entry]
    """By the word that chooses each."""
    rows: tuple[Entry, ...]
    """The parts of the config whose rules cover every option."""
    takes_any_text: bool = False


@dataclass(frozen=True)
class Pick:
    knob: Knob
    value: str
    role: str | None = None

    @property
    def option(self) -> Entry:
        return self.knob.options.get(self.value, replace(self.knob.rows[0], value=None))

    def __str__(self) -> str:
        return f"{f'{self.role}.' if self.role else ''}{self.knob.name}={self.value}"


Picks = Mapping[str, Pick]


def knobs_of(config: Entry) -> dict[str, Knob]:
    """Where two have one name, the deployment panel's wins over the playground's."""
    knobs: dict[str, Knob] = {}
    for knob in (*_overlays(config), *_playground(config["playgroundFeatures"]), *_placeholders(config)):
        if knob.options or knob.takes_any_text:
            knobs.setdefault(knob.name, knob)
    return knobs


def unknown_axes(config: Entry) -> list[str]:
    return [axis for axis in config["playgroundFeatures"].table if axis not in _AXES]


def read_picks(knobs: Mapping[str, Knob], settings: Sequence[str]) -> list[Pick]:
    picks: dict[tuple[str | None, str], Pick] = {}
    for setting in settings:
        name, equals, value = (part.strip() for part in setting.partition("="))
        if not equals or not value:
            raise InputError(f"--knob {setting}: write NAME=VALUE", hint="--list shows the knobs.")
        role, _, bare = name.partition(".") if name.startswith(("prefill.", "decode.")) else ("", "", name)
        knob = _knob_named(knobs, bare)
        if role and knob.axis in ("pdDisagg", "placeholders"):
            raise InputError(f"--knob {setting}: both roles share {knob.name}, so leave out `{role}.`")
        if (chosen := _value_for(knob, value)) is not None:
            pick = Pick(knob, chosen, role or None)
            if picks.setdefault((pick.role, knob.name), pick).value != chosen:
                raise InputError(f"--knob {name} is given twice, with different values")
    return list(picks.values())


def picks_for(picks: Sequence[Pick], role: str | None) -> Picks:
    ordered = sorted(picks, key=lambda pick: pick.role is not None)
    return {pick.knob.name: pick for pick in ordered if pick.role in (None, role)}


def options_of(overlay: Entry, config: Entry) -> Entry:
    return overlay["options"] or config[overlay["optionsKey"].text]


def word_for(value: object) -> str:
    return {"True": "on", "False": "off", "None": "auto"}.get(str(value), str(value))


def _plain(word: str) -> str:
    return re.sub(r"[-_ ]", "", word).lower()


def _knob_named(knobs: Mapping[str, Knob], name: str) -> Knob:
    by_plain = {_plain(each): knob for each, knob in knobs.items()}
    knob = knobs.get(name) or by_plain.get(_plain(name)) or by_plain.get(_OTHER_NAMES.get(_plain(name), ""))
    if knob is None:
        known = f"its knobs are {', '.join(knobs)}" if knobs else "it offers none"
        raise InputError(f"the config has no knob called {name}; {known}")
    return knob


def _value_for(knob: Knob, value: str) -> str | None:
    """None leaves the cell as it is."""
    by_plain = {_plain(word): word for word in knob.options}
    word = by_plain.get(_plain(value)) or by_plain.get(_SYNONYMS.get(value.lower(), ""))
    is_data = knob.axis in ("flagSelects", "overlayDims")
    if (word or value).lower() in _INHERIT and not (word and is_data):
        return None
    if knob.name == "pdDisagg" and value in ROLES:
        raise InputError(
            f"pdDisagg={value}: one role alone serves nothing",
            hint="pdDisagg=on imports prefill, decode and the router as one service.",
        )
    if word is None and not knob.takes_any_text:
        raise InputError(f"{knob.name} cannot be {value}; choose from {', '.join(knob.options)}")
    return word or value


def _options(listed: Entry) -> dict[str, Entry]:
    return {word_for(each.id): each for each in listed.entries}


def _switch(on: Entry) -> dict[str, Entry]:
    return {"on": on, "off": replace(on, value=None)} if on else {}


def _title(row: Entry) -> str:
    return row["title"].text or row["label"].text or row["id"].text


def _overlays(config: Entry) -> Iterator[Knob]:
    for row in config["overlayDims"].entries:
        if row.id != "pdMode":
            yield Knob(row["id"].text, "overlayDims", _title(row), _options(options_of(row, config)), (row,))


def _placeholders(config: Entry) -> Iterator[Knob]:
    for name in config["placeholders"].table:
        row = config["placeholders"][name]
        if row["target"].text != "curl" and name not in ("NODE0_IP", "NODE_RANK", "HF_TOKEN"):
            yield Knob(name, "placeholders", _title(row), {}, (row,), takes_any_text=True)


def _playground(features: Entry) -> Iterator[Knob]:
    attention, moe, parsers, spec, pd, hicache, hisparse, selects = (features[axis] for axis in _AXES)
    for row in attention["knobs"].entries:
        if row.id in ("tp", "cp", "cpStrategy", "dpAttn"):
            yield Knob(row["id"].text, "attention", _title(row), _options(row["values"]), (attention, row))
    yield Knob("moe", "moe", "MoE backend", _options(moe["backend"]["options"]), (moe, moe["backend"]))
    yield Knob("megamoeQuant", "moe", "MegaMoE quant", _options(moe["megamoeQuant"]["options"]), (moe,))
    yield Knob("ep", "moe", "Expert parallel size", _options(moe["ep"]["values"]), (moe, moe["ep"]))
    for item in parsers["items"].entries:
        yield Knob(item["id"].text, "parsers", _title(item), _switch(item), (parsers,))
    yield Knob("speculative", "speculative", "Speculative decoding", _options(spec["options"]), (spec,))
    yield Knob("pdDisagg", "pdDisagg", "Prefill and decode apart", _switch(pd), (pd,))
    yield Knob("transferBackend", "pdDisagg", "KV transfer", _options(pd["transferBackends"]), (pd,))
    yield Knob("ibDevice", "pdDisagg", "RDMA device for it", _options(pd["ibDevices"]), (pd,), bool(pd))
    yield Knob("hicache", "hicache", "Hierarchical KV cache", _switch(hicache), (hicache,))
    yield Knob("hicacheBackend", "hicache", "Its storage", _options(hicache["backends"]), (hicache,))
    policies = _options(hicache["writePolicies"])
    yield Knob("hicacheWritePolicy", "hicache", "Its write policy", policies, (hicache,))
    yield Knob("hisparse", "hisparse", "HiSparse, on decode", _switch(hisparse), (hisparse,))
    yield Knob("hisparseRatio", "hisparse", "Its host ratio", _options(hisparse["hostRatios"]), (hisparse,))
    for row in selects.entries:
        yield Knob(row["id"].text, "flagSelects", _title(row), _options(row["options"]), (row,))
