"""The routes that reach an engine. A path must be spelt exactly as it is here, so no admin route gets by."""

from __future__ import annotations

import re

GENERATING = frozenset(
    {
        "/v1/chat/completions",
        "/v1/completions",
        "/v1/responses",
        "/v1/messages",
        # vLLM
        "/v1/chat/completions/batch",
        "/cohere/v2/chat",
        "/inference/v1/generate",
        "/invocations",
        # SGLang
        "/generate",
        "/api/chat",
        "/api/generate",
        # llama.cpp
        "/chat/completions",
        "/completion",
        "/completions",
        "/responses",
        "/infill",
    }
)
"""These fill a prefix cache, so a conversation is kept on its replica."""

METERED = GENERATING | {
    "/v1/embeddings",
    "/v2/embed",
    "/embedding",
    "/embeddings",
    "/encode",
    "/pooling",
    "/v1/rerank",
    "/v2/rerank",
    "/rerank",
    "/v1/reranking",
    "/reranking",
    "/v1/score",
    "/score",
    "/generative_scoring",
    "/v1/classify",
    "/classify",
    "/v1/decisions",
    "/v1/systemone",
    "/v1/audio/transcriptions",
    "/v1/audio/translations",
    "/v1/audio/speech",
    "/v1/images/generations",
    "/v1/images/edits",
    "/v1/images/variations",
}
"""These run the model, so their tokens are counted."""

INFERENCE = METERED | {
    "/tokenize",
    "/detokenize",
    "/v1/tokenize",
    "/v1/detokenize",
    "/apply-template",
    "/v1/messages/count_tokens",
    "/v1/responses/input_tokens",
    "/v1/chat/completions/render",
    "/v1/chat/completions/derender",
    "/v1/completions/render",
    "/v1/completions/derender",
    "/v1/messages/render",
    "/v1/responses/render",
}

RESPONSE_ID = re.compile(r"[A-Za-z0-9_-]{1,200}")
_STORED = re.compile(
    rf"GET /v1/responses/({RESPONSE_ID.pattern})|POST /v1/responses/({RESPONSE_ID.pattern})/cancel"
)


def stored_response(method: str, path: str) -> str | None:
    """The id of the response that this request reads or cancels."""
    found = _STORED.fullmatch(f"{method} {path}")
    return (found[1] or found[2]) if found else None
