"""What no working model says, whatever it was asked. Weak prose, code and any language pass."""

from __future__ import annotations

import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Sequence

from preheat.quality.records import Position

_MARKER = re.compile(
    r"<[|\uff5c][^\s<>]{1,40}>|<[^\s<>]{1,40}[|\uff5c]>|</?s>|<(?:start|end)_of_turn>|<(?:bos|eos|pad|unk)>"
    r"|\[/?(?:INST|TOOL_CALLS)\]|</?(?:\w+:)?(?:tool_calls?|function_calls?|arg_key)>|<(?:function|parameter)="
)
# Without a reasoning parser these are how a model marks its thinking, and some box their answer.
_MEANT = re.compile(r"think|thought|box|(?<!tool_)response|solution", re.IGNORECASE)
_BARE_CALL = re.compile(r'\W*(?:json\W*)?"name"\s*:\s*"\w+"\s*,\s*"(?:arguments|parameters)"')
_RULE = re.compile(r"[-=_*#~+|:\u2500-\u257f]{3,}")
_WORD = re.compile(r"[^\W\d_]+")
_SYLLABLE = re.compile(r"(?!(?:a[nst]?|b[ey]|[dgnst]o|[hmw]e|i[fnst]|o[fnr]|up|us|my)$)[a-z]{1,2}")
# Scripts that put spaces between words. The others run into Latin names as a matter of course, and Greek
# letters are symbols.
_SPACED = {"LATIN", "CYRILLIC", "ARABIC", "HEBREW", "ARMENIAN", "GEORGIAN", "DEVANAGARI", "BENGALI", "TAMIL"}
_ONE_SYSTEM = {"HIRAGANA": "CJK", "KATAKANA": "CJK", "KATAKANA-HIRAGANA": "CJK", "IDEOGRAPHIC": "CJK"}
_SCRIPTS = {*_SPACED, "CJK", "HANGUL", "THAI"}
_LONGEST_UNIT, _FEWEST_REPEATS, _LOOP_SHARE = 8, 8, 0.6
_LEAST_CONFIDENCE = 0.03


def garbling(text: str) -> str | None:
    """What is wrong with the text, as the end of a sentence about it."""
    # A reply that is cut short may end in half of a character.
    text = text.strip("\0").strip().removesuffix("\ufffd")
    if not text.strip("\0\ufffd"):
        return "is empty"
    plain = _RULE.sub(" ", text) if _WORD.search(text) else text
    if _mixes_scripts(plain):
        return "mixes scripts"
    if _loops(plain):
        return "is a loop"
    return "is fragments" if _is_fragments(plain) else None


def leak(text: str, tools: bool = False) -> str | None:
    """`tools`: the request offered some, so a call in the text is one that the parser missed."""
    marker = next((found[0] for found in _MARKER.finditer(text) if not _MEANT.search(found[0])), None)
    if marker:
        return f"leaks the marker {marker}"
    return "leaks a tool call" if tools and _BARE_CALL.match(text) else None


def guessing(positions: Sequence[Position]) -> str | None:
    """Scrambled weights give real words at random, which only their probabilities betray."""
    best = [max(position.top.values()) for position in positions if position.top]
    return (
        "is a guess at every token" if len(best) > 3 and statistics.fmean(best) < _LEAST_CONFIDENCE else None
    )


def _scripts_in(word: str) -> set[str]:
    names = (unicodedata.name(letter, "").partition(" ")[0] for letter in word)
    return {_ONE_SYSTEM.get(name, name) for name in names} & _SCRIPTS


def _mixes_scripts(text: str) -> bool:
    words = [_scripts_in(word) for word in _WORD.findall(text)]
    spliced = sum(len(scripts & _SPACED) > 1 for scripts in words)
    in_all = len(set[str]().union(*words))
    # Arabic and Hebrew put their prefixes on a foreign name, so with two scripts it takes many.
    return (
        spliced >= max(3, len(words) / 3)
        or (spliced >= 2 and in_all >= 3)
        or (in_all >= 4 and any(len(scripts) > 1 for scripts in words))
    )


def _loops(text: str) -> bool:
    """A few characters that make up most of it. A weak model repeats whole phrases, which is no fault."""
    packed = "".join(text.split())
    for size in range(1, _LONGEST_UNIT + 1):
        units = Counter(packed[start : start + size] for start in range(len(packed) - size + 1))
        for unit, _ in units.most_common(1):
            count = packed.count(unit)
            if count >= _FEWEST_REPEATS and count * size >= _LOOP_SHARE * len(packed):
                return True
    return False


def _is_fragments(text: str) -> bool:
    packed, words = "".join(text.split()), _WORD.findall(text)
    if packed.count("\ufffd") >= 3 or re.search(r"[a-z]{48}", text):
        return True
    readable = sum(unicodedata.category(character)[0] in "LMN" for character in packed)
    if len(packed) >= 16 and readable < len(packed) / 4:
        return True
    # Letters and syllables adrift. In a formula they stand between operators.
    adrift = sum(bool(_SYLLABLE.fullmatch(word)) for word in words)
    return len(words) >= 10 and adrift >= 0.7 * len(words) and not re.search(r"[=+*/<>^\d]", text)
