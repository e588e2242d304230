"""Claude Code, which calls Anthropic's messages API, and Codex, which calls OpenAI's responses API."""

from __future__ import annotations

from collections.abc import Sequence

from preheat.cli.clients.target import Snippet, Target, assignment, continued

# One that is left unset names a model of Anthropic's, and its requests get a 404.
_MODEL_VARIABLES = (
    "ANTHROPIC_MODEL",
    *(f"ANTHROPIC_DEFAULT_{tier}_MODEL" for tier in ("FABLE", "OPUS", "SONNET", "HAIKU")),
    "CLAUDE_CODE_SUBAGENT_MODEL",
)
_LONGEST_REPLY = 32_000
_LEAST_CONTEXT = 32_768


def claude_code(targets: Sequence[Target]) -> list[Snippet]:
    return [_claude_code(target) for target in targets if "messages" in target.apis]


def codex(targets: Sequence[Target]) -> list[Snippet]:
    return [_codex(target) for target in targets if "responses" in target.apis]


def _claude_code(target: Target) -> Snippet:
    settings: dict[str, object] = dict.fromkeys(_MODEL_VARIABLES, target.model)
    if context := target.max_model_len:
        # An engine refuses a request whose prompt and longest reply do not fit together.
        settings["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = context
        settings["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = min(context // 4, _LONGEST_REPLY)
    # That header starts each system prompt with a new hash, which defeats the prefix cache.
    settings["CLAUDE_CODE_ATTRIBUTION_HEADER"] = 0
    lines = [
        assignment("ANTHROPIC_BASE_URL", target.endpoint),
        f'ANTHROPIC_AUTH_TOKEN="{target.key}"',
        # Or the user's key for Anthropic would be sent here too.
        "ANTHROPIC_API_KEY=",
        *(assignment(name, value) for name, value in settings.items()),
        "claude",
    ]
    notes = (*_shortcomings(target), *target.trusting("NODE_EXTRA_CA_CERTS"))
    return Snippet(
        client="claude-code", services=(target.service,), language="shell", text=continued(lines), notes=notes
    )


def _codex(target: Target) -> Snippet:
    lines = [
        f"model = {_toml_string(target.model)}",
        'model_provider = "preheat"',
        *([f"model_context_window = {target.max_model_len}"] if target.max_model_len else []),
        # That tool runs on OpenAI's servers.
        'web_search = "disabled"',
        "",
        "[model_providers.preheat]",
        'name = "preheat"',
        f"base_url = {_toml_string(target.base_url)}",
        'wire_api = "responses"',
        *([f"env_key = {_toml_string(target.key_variable)}"] if target.key_variable else []),
    ]
    notes = (
        "For ~/.codex/config.toml. The first lines go above every table in it.",
        *_shortcomings(target),
        *target.trusting("CODEX_CA_CERTIFICATE"),
    )
    return Snippet(
        client="codex", services=(target.service,), language="toml", text="\n".join(lines), notes=notes
    )


def _shortcomings(target: Target) -> list[str]:
    found = [] if target.tools else ["It needs tool calls, which this recipe does not turn on."]
    if target.max_model_len and target.max_model_len < _LEAST_CONTEXT:
        found.append(f"A context of {target.max_model_len} tokens may not hold even its first prompt.")
    return found


def _toml_string(text: str) -> str:
    """tomlkit would leave in characters that act on a terminal."""
    spelt = (char if char.isprintable() and char not in '"\\' else f"\\U{ord(char):08x}" for char in text)
    return f'"{"".join(spelt)}"'
