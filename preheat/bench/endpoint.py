"""An OpenAI-compatible server, as the agent on one node reaches it."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar

from pydantic import SecretStr

from preheat.agent.calls import Call
from preheat.agent.load import web
from preheat.agent.load.prompts import OPTIONAL_FIELDS
from preheat.errors import GateFailed, TransientFault
from preheat.nodes.node import Node
from preheat.planning.plan import Plan
from preheat.record import Record

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
EMBEDDINGS = "/v1/embeddings"
RERANK = "/v1/rerank"
# llama.cpp answers 500 when its slots outgrow the context that they share, or an input its batch.
_TOO_LONG = re.compile(r"(?s)^HTTP 4.*(context|too long)|Context size has been exceeded|too large to process")


class Answer(Record):
    """One reply. `error` holds the engine's own words when it was not a good one."""

    status: int
    error: str | None
    timed_out: bool
    text: str
    reasoning: str
    tool_name: str
    tool_arguments: str
    finish_reason: str | None
    input_tokens: int
    output_tokens: int
    ttft_s: float
    document: Any

    @property
    def refused(self) -> bool:
        """The server works, and turned this request down."""
        return 400 <= self.status < 500 or self.status == 501

    @property
    def too_long(self) -> bool:
        return is_too_long(self.error or "")

    @property
    def lacks_chat(self) -> bool:
        return self.status in (404, 405, 501) or bool(re.search(r"chat.template", self.error or "", re.I))

    @property
    def conclusion(self) -> str:
        """Without a reasoning parser, the thinking comes in the text."""
        text = self.text.rpartition("</think>")[2]
        return "" if "<think>" in text else text.strip()

    @property
    def is_thinking(self) -> bool:
        return bool(self.reasoning or "<think>" in self.text) and not self.conclusion

    @property
    def words(self) -> str:
        """A model that ran out of tokens while it reasoned is judged by its reasoning."""
        return self.conclusion or self.reasoning.strip() or self.text.strip()


def is_too_long(error: str) -> bool:
    return bool(_TOO_LONG.search(error))


@dataclass(frozen=True)
class Endpoint:
    node: Node
    url: str
    """Without /v1."""
    model: str
    key: SecretStr | None = None
    task: Literal["generate", "embed", "rerank"] = "generate"
    engine: str | None = None
    max_model_len: int | None = None
    refused_fields: set[str] = field(default_factory=set, compare=False)
    """The optional fields that `generate` has had to leave out, such as a diffusion model's temperature."""

    @classmethod
    def of(cls, node: Node, plan: Plan, url: str | None = None) -> Endpoint:
        api = plan.api
        key = node.secrets.api_key(api.key_secret, api.key_hash) if api.key_secret else None
        return cls(node, url or api.url, api.model, key, api.task, plan.engine, api.max_model_len)

    def remote(
        self,
        operation: Callable[Concatenate[Call, str, str | None, Arguments], Result],
        on_event: Callable[[Any], None] | None = None,
    ) -> Callable[Arguments, Result]:
        """With this server's address and key filled in. Each such operation keeps its own deadline."""
        bound = self.node.remote(operation, timeout=None, on_event=on_event)
        return lambda *args, **kwargs: bound(self.url, self._key, *args, **kwargs)

    def call(self, operation: str, on_event: Any = None, **arguments: Any) -> Any:
        """`remote` by name, for programs that were written before it."""
        arguments = {"url": self.url, "key": self._key} | arguments
        return self.node.call(operation, arguments, timeout=None, on_event=on_event)

    def get(self, path: str) -> web.Page:
        return self.node.remote(web.get, timeout=None)(self.url + path, key=self._key)

    @property
    def _key(self) -> str | None:
        return self.key.get_secret_value() if self.key else None

    def ask(self, path: str, timeout: float, **fields: Any) -> Answer:
        reply = self.remote(web.ask)(path, {"model": self.model, **fields}, timeout)
        return Answer.model_validate(reply | {"error": reply["error"] and self.scrub(reply["error"])})

    def generate(self, path: str, prompt: Any, max_tokens: int, timeout: float, **fields: Any) -> Answer:
        """A request that is turned down is sent again with fewer of the optional fields."""
        asked = {"messages": [{"role": "user", "content": prompt}]} if path == CHAT else {"prompt": prompt}
        offered = {name: value for name, value in OPTIONAL_FIELDS.items() if name not in self.refused_fields}
        for left_out in _subsets(offered):
            optional = {name: value for name, value in offered.items() if name not in left_out}
            answer = self.ask(
                path, timeout, max_tokens=max_tokens, stream=True, **asked, **optional, **fields
            )
            if not answer.error:
                self.refused_fields.update(left_out)
            if not _may_blame_a_field(answer):
                break
        return answer

    def models(self) -> list[dict[str, Any]]:
        try:
            cards = json.loads(self.get("/v1/models")["body"])["data"]
            return [card for card in cards if isinstance(card, dict) and "id" in card]
        except (ValueError, TypeError, KeyError):
            return []

    def context_length(self) -> int | None:
        """The server's own word wins: it may have cut the context to fit its memory."""
        told = [_context_in(card) for card in self.models() if self.model in _names_in(card)]
        return next((length for length in told if isinstance(length, int) and length > 0), self.max_model_len)

    def scrub(self, text: str) -> str:
        return self.node.secrets.scrub(text)

    def failure(self, what: str, error: str, timed_out: bool) -> GateFailed:
        message = f"{what} failed: {error}"
        if timed_out:
            hint = "If the engine was still compiling, raise request_timeout under [warmup]."
            return TransientFault(message, node=self.node.name, hint=hint)
        return GateFailed(message, node=self.node.name, hint=_hint(error))

    def require(self, answer: Answer, what: str) -> Answer:
        if answer.error:
            raise self.failure(what, answer.error, answer.timed_out)
        return answer


def _names_in(card: dict[str, Any]) -> list[object]:
    return [card["id"], *(aliases if isinstance(aliases := card.get("aliases"), list) else ())]


def _context_in(card: dict[str, Any]) -> object:
    """llama.cpp gives the context of one slot, under `meta`."""
    meta = card.get("meta")
    return card.get("max_model_len") or (meta.get("n_ctx") if isinstance(meta, dict) else None)


def _subsets(names: Collection[str]) -> Iterator[tuple[str, ...]]:
    for size in range(len(names) + 1):
        yield from itertools.combinations(names, size)


def _may_blame_a_field(answer: Answer) -> bool:
    """An engine that checks a request only once its stream has begun answers 200, and some answer 500."""
    return answer.status in (400, 422) or any(name in (answer.error or "") for name in OPTIONAL_FIELDS)


def _hint(error: str) -> str | None:
    if error.startswith(("HTTP 401", "HTTP 403")):
        return "Set PREHEAT_API_KEY to the key that the server was started with."
    return None
