"""Open WebUI: one container for all the chat models, with an embedder and a reranker for its documents."""

from __future__ import annotations

from collections.abc import Sequence
from urllib.parse import urlsplit

from preheat.cli.clients.target import Snippet, Target, assignment, continued
from preheat.planning.listening import is_loopback

_IMAGE = "ghcr.io/open-webui/open-webui:main"
_NOTES = (
    "Then open http://localhost:3000.",
    "Open WebUI reads these at its first start. After that, change them in its admin settings.",
)


def open_webui(targets: Sequence[Target]) -> list[Snippet]:
    chats = [target for target in targets if target.task == "generate"]
    embedder, reranker = (next((t for t in targets if t.task == task), None) for task in ("embed", "rerank"))
    used = [*chats, *filter(None, (embedder, reranker))]
    settings, keys = _connections(chats or used[:1])
    if chats and "," not in chats[0].model:
        settings["DEFAULT_MODELS"] = chats[0].model
    if embedder:
        settings["RAG_EMBEDDING_ENGINE"] = "openai"
        settings["RAG_EMBEDDING_MODEL"] = embedder.model
        settings["RAG_OPENAI_API_BASE_URL"] = embedder.base_url
        keys["RAG_OPENAI_API_KEY"] = embedder.key
    if reranker:
        settings["ENABLE_RAG_HYBRID_SEARCH"] = "true"
        settings["RAG_RERANKING_ENGINE"] = "external"
        settings["RAG_RERANKING_MODEL"] = reranker.model
        settings["RAG_EXTERNAL_RERANKER_URL"] = f"{reranker.base_url}/rerank"
        keys["RAG_EXTERNAL_RERANKER_API_KEY"] = reranker.key
    # In a container's own network, loopback is the container.
    local = any(is_loopback(urlsplit(target.endpoint).hostname or "") for target in used)
    network = "--network host -e HOST=127.0.0.1 -e PORT=3000" if local else "-p 3000:8080"
    lines = [
        # With a bare name, Docker reads the value from its own environment, and no process list shows it.
        *(f'{name}="{key}"' for name, key in keys.items()),
        f"docker run -d --name open-webui --restart always {network}",
        "-v open-webui:/app/backend/data",
        *(f"-e {assignment(name, value)}" for name, value in settings.items()),
        *(f"-e {name}" for name in keys),
        _IMAGE,
    ]
    services = tuple(target.service for target in used)
    notes = (*_NOTES, *used[0].trusting("AIOHTTP_CLIENT_SSL_CERT_FILE in the container"))
    return [
        Snippet(client="open-webui", services=services, language="shell", text=continued(lines), notes=notes)
    ]


def _connections(targets: Sequence[Target]) -> tuple[dict[str, str], dict[str, str]]:
    """Its settings, and those that are keys. It lists the models of each URL by itself."""
    keys = {target.base_url: target.key for target in targets}
    plural = "S" * (len(keys) > 1)
    settings = {"ENABLE_OLLAMA_API": "false", f"OPENAI_API_BASE_URL{plural}": ";".join(keys)}
    return settings, {f"OPENAI_API_KEY{plural}": ";".join(keys.values())}
