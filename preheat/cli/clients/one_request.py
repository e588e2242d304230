"""One request that suits the model's task, with curl and with OpenAI's SDK."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from preheat.cli.clients.target import ANY_KEY, Snippet, Target, continued
from preheat.planning.command import shell_word

_QUESTION = "What is the capital of France?"
_DOCUMENTS = ["Paris is the capital of France.", "Bananas are yellow."]
_REQUESTS: dict[str, tuple[str, dict[str, Any]]] = {
    "generate": ("/chat/completions", {"messages": [{"role": "user", "content": _QUESTION}]}),
    "embed": ("/embeddings", {"input": _QUESTION}),
    "rerank": ("/rerank", {"query": _QUESTION, "documents": _DOCUMENTS}),
}
# The SDK has no method for reranking.
_CALLS = {
    "generate": ("client.chat.completions.create(", ")", "reply.choices[0].message.content"),
    "embed": ("client.embeddings.create(", ")", "reply.data[0].embedding"),
    "rerank": ("client.post('/rerank', cast_to=object, body=dict(", "))", "reply"),
}


def curl(targets: Sequence[Target]) -> list[Snippet]:
    return [_curl(target) for target in targets]


def openai(targets: Sequence[Target]) -> list[Snippet]:
    return [_openai(target) for target in targets]


def _curl(target: Target) -> Snippet:
    path, fields = _REQUESTS[target.task]
    lines = [
        f"curl {shell_word(target.base_url + path)}",
        *([f'-H "Authorization: Bearer {target.key}"'] if target.key_variable else []),
        "-H 'Content-Type: application/json'",
        f"-d {shell_word(json.dumps({'model': target.model, **fields}))}",
    ]
    notes = target.trusting("CURL_CA_BUNDLE")
    return Snippet(
        client="curl", services=(target.service,), language="shell", text=continued(lines), notes=notes
    )


def _openai(target: Target) -> Snippet:
    key = f"os.environ[{target.key_variable!r}]" if target.key_variable else repr(ANY_KEY)
    fields = {"model": target.model, **_REQUESTS[target.task][1]}
    opening, closing, answer = _CALLS[target.task]
    lines = [
        *(["import os"] if target.key_variable else []),
        "from openai import OpenAI",
        "",
        f"client = OpenAI(base_url={target.base_url!r}, api_key={key})",
        f"reply = {opening}",
        *(f"    {name}={value!r}," for name, value in fields.items()),
        closing,
        f"print({answer})",
    ]
    notes = target.trusting("SSL_CERT_FILE")
    return Snippet(
        client="openai", services=(target.service,), language="python", text="\n".join(lines), notes=notes
    )
