"""The settings that each client needs. Nothing here opens a connection."""

from collections.abc import Callable, Sequence

from preheat.cli.clients.coding_agents import claude_code, codex
from preheat.cli.clients.one_request import curl, openai
from preheat.cli.clients.open_webui import open_webui
from preheat.cli.clients.target import Client, Snippet, Target

CLIENTS: dict[Client, tuple[str, Callable[[Sequence[Target]], list[Snippet]]]] = {
    "curl": ("curl", curl),
    "openai": ("The OpenAI SDK", openai),
    "open-webui": ("Open WebUI", open_webui),
    "claude-code": ("Claude Code", claude_code),
    "codex": ("Codex", codex),
}
"""Each one's title, and its settings for those of the models that it can call."""
