"""What a client is pointed at, and the text that points it there."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, Self

from preheat.engines import engine_or_defaults
from preheat.gateway.status import GatewayStatus
from preheat.planning.command import shell_word
from preheat.record import Record
from preheat.state.records import Release
from preheat.state.status import ServiceStatus

Client = Literal["curl", "openai", "open-webui", "claude-code", "codex"]

KEY_VARIABLE = "PREHEAT_GATEWAY_KEY"
# Most clients refuse to start with no key at all.
ANY_KEY = "none"


class Target(Record):
    """One model, as its clients reach it."""

    service: str
    state: str
    model: str
    aliases: tuple[str, ...] = ()
    endpoint: str
    key_variable: str | None = None
    """The variable in which a client has its key. None where it needs none."""
    task: Literal["generate", "embed", "rerank"] = "generate"
    apis: tuple[str, ...] = ()
    """Those besides chat completions."""
    tools: bool = False
    max_model_len: int | None = None

    @classmethod
    def of(cls, found: ServiceStatus, release: Release, gateway: GatewayStatus | None) -> Self:
        plan = release.plan
        # The prefill/decode router has no /v1/messages, and answers /v1/responses with 501.
        routed = any(rank.role == "router" for rank in plan.ranks)
        return cls(
            service=found.service,
            state=found.state,
            model=plan.api.model,
            aliases=found.aliases,
            endpoint=found.endpoint or plan.api.endpoint,
            key_variable=(None if gateway.open else KEY_VARIABLE) if gateway else plan.api.key_secret,
            task=plan.api.task,
            apis=() if routed or plan.api.task != "generate" else engine_or_defaults(plan.engine).apis,
            tools=plan.api.tools,
            max_model_len=plan.api.max_model_len,
        )

    @property
    def base_url(self) -> str:
        return f"{self.endpoint}/v1"

    @property
    def key(self) -> str:
        """For a shell, between double quotes."""
        return f"${self.key_variable}" if self.key_variable else ANY_KEY

    def trusting(self, variable: str) -> tuple[str, ...]:
        note = f"If the certificate is from your own CA, set {variable} to the PEM file of that CA."
        return (note,) if self.endpoint.startswith("https:") else ()


class Snippet(Record):
    client: Client
    services: tuple[str, ...]
    language: Literal["shell", "python", "toml"]
    text: str
    notes: tuple[str, ...] = ()
    """They are printed as comments, which zsh would run, so they hold no quotes and no text of the user's."""


def assignment(name: str, value: object) -> str:
    return f"{name}={shell_word(str(value))}"


def continued(lines: Iterable[str]) -> str:
    return " \\\n  ".join(lines)
