"""A signature's fix, worded for one rank."""

from __future__ import annotations

import re

from preheat.diagnosis.setup import SGLANG_FLAGS, RankSetup
from preheat.diagnosis.signatures import Signature

_FIELD = re.compile(r"\{([\w-]+)\}")
_FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9_-]*[a-z0-9]")
_VARIABLE = re.compile(r"\b(?:VLLM|SGLANG|NCCL|PYTORCH|FLASHINFER|AITER|HIP|CUDA)_[A-Z0-9_]+\b")
# Any other value may be private, or long.
_NUMBER = re.compile(r"-?[\d.]{1,12}[kKmMgG]?")


def hint_for(signature: Signature, text: str, setup: RankSetup) -> str:
    """`text` is what the signature matched."""
    match = signature.pattern.search(text)
    found = {name: value for name, value in (match.groupdict() if match else {}).items() if value}
    if named := settings_named(text, setup):
        found["settings"] = ", ".join(named)
    setup = setup.with_traits(*found)
    sentences = [advice for condition, advice in signature.advice.items() if setup.meets(condition)]
    whole = " ".join(filter(None, [*sentences, signature.hint]))
    return _FIELD.sub(lambda field: found.get(field[1]) or _setting(field[1], setup), whole)


def settings_named(text: str, setup: RankSetup) -> list[str]:
    """The flags and variables in an error. The engines often call a flag by its field's name."""
    fields = (
        f"--{word.replace('_', '-')}" for word in re.findall(r"\b[a-z][a-z0-9]*(?:_[a-z0-9]+)+\b", text)
    )
    given = [flag for flag in fields if setup.value(flag) is not None]
    return list(dict.fromkeys([*_FLAG.findall(text), *given, *_VARIABLE.findall(text)]))[:5]


def _setting(name: str, setup: RankSetup) -> str:
    if name in setup.names:
        return setup.names[name]
    if name in SGLANG_FLAGS and not setup.meets("vllm|sglang"):
        return f"{name} (SGLang: {SGLANG_FLAGS[name]})"
    value = setup.value(name) or ""
    spelt = setup.flag(name) if name.startswith("--") else f"{name} in [env]"
    return f"{spelt} (now {value})" if _NUMBER.fullmatch(value) else spelt
