"""Seeded request bodies for a load. They are made on the node, so that they never cross SSH."""

from __future__ import annotations

import abc
import json
import random
from typing import Any

# Ordinary tokens in every vocabulary: above the special and byte tokens, below the smallest size in use.
LOWEST_ID, HIGHEST_ID = 1000, 15000
# Each is one token in the common tokenizers.
_WORDS = """
time year people way day man thing woman life child world school state family student group country problem
hand part place case week company system program question work government number night point home water room
mother area money story fact month lot right study book eye job word business issue side kind head house
service friend father power hour game line end member law car city community name president team minute idea
body information back parent face level office door health person art war history party result change morning
reason research girl moment air teacher force education foot boy age policy music market sense nation plan
"""
WORDS = _WORDS.split()
# Every completion asks for these, unless its server refuses them.
OPTIONAL_FIELDS: dict[str, Any] = {"temperature": 0, "stream_options": {"include_usage": True}}
# A prefix cache matches from the start, so a prompt's first tokens make all of it new.
_UNIQUE_HEAD = 8
_POOL = 1 << 14


class Bodies(abc.ABC):
    """`dialect` is the form that the server takes. `salt` changes only the first tokens of each prompt."""

    def __init__(self, dialect: dict[str, Any], shape: dict[str, Any], salt: str) -> None:
        self._dialect, self._shape = dialect, shape
        self._salt = f"{salt} {shape['seed']} {shape['input_len']} {shape['prefix_len']}"

    def body(self, number: int, output_len: int | None = None) -> bytes:
        lengths = random.Random(f"{self._shape['seed']} lengths {number}")
        new, output = (self._drawn(lengths, self._shape[name]) for name in ("input_len", "output_len"))
        prompt = self._prompt(number, new, output)
        fields = {"model": self._dialect["model"], **self._fields(prompt, output_len or output)}
        return json.dumps(fields, separators=(",", ":")).encode()

    @abc.abstractmethod
    def _prompt(self, number: int, length: int, output_len: int) -> Any: ...

    def _query(self) -> str:
        return WORDS[0]

    def _drawn(self, lengths: random.Random, full: int) -> int:
        return lengths.randint(max(int(full * self._shape["range_ratio"]), 1), full)

    def _fields(self, prompt: Any, output_len: int) -> dict[str, Any]:
        path = self._dialect["path"]
        if path.endswith("embeddings"):
            return {"input": prompt}
        if path.endswith("rerank"):
            return {"query": self._query(), "documents": [prompt]}
        asked = {"messages": [{"role": "user", "content": prompt}]} if "chat" in path else {"prompt": prompt}
        refused = self._dialect.get("refused_fields", ())
        return {
            **asked,
            "max_tokens": output_len,
            "stream": True,
            **{name: value for name, value in OPTIONAL_FIELDS.items() if name not in refused},
            **({"ignore_eos": True} if self._dialect["ignore_eos"] else {}),
        }


class Prompts(Bodies):
    """Random token ids, or random words."""

    def __init__(self, dialect: dict[str, Any], shape: dict[str, Any], salt: str) -> None:
        super().__init__(dialect, shape, salt)
        self._tokens: list[Any] = (
            list(range(LOWEST_ID, HIGHEST_ID + 1)) if dialect["prompts"] == "ids" else list(WORDS)
        )
        size = _POOL + shape["input_len"] + shape["prefix_len"]
        self._pool = random.Random(shape["seed"]).choices(self._tokens, k=size)
        self._prefix = self._run("prefix", shape["prefix_len"])

    def _prompt(self, number: int, length: int, output_len: int) -> Any:
        tokens = self._prefix + self._run(str(number), max(length - self._dialect["overhead"], 1))
        return tokens if self._dialect["prompts"] == "ids" else " ".join(tokens)

    def _run(self, name: str, length: int) -> list[Any]:
        head = random.Random(f"{self._salt} {name}").choices(self._tokens, k=min(length, _UNIQUE_HEAD))
        start = random.Random(f"{self._shape['seed']} {name}").randrange(_POOL)
        return head + self._pool[start : start + length - len(head)]
