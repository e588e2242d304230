"""Secrets, editable in the Prefect UI."""

from __future__ import annotations

from typing import Any

from prefect.blocks.core import Block
from prefect.blocks.fields import SecretDict
from pydantic import Field, SecretStr

from preheat.blocks.form import with_plain_fields
from preheat.server.stored import CREDENTIALS_BLOCK


class CredentialsBlock(Block):
    """Secrets for preheat. A cluster uses the block that has its name. The environment wins."""

    _block_type_name = "preheat credentials"
    _block_type_slug = CREDENTIALS_BLOCK

    hf_token: SecretStr | None = Field(None, title="Hugging Face token", description="For gated models.")
    api_key: SecretStr | None = Field(None, title="API key", description="The key that the engine asks for.")
    registry_user: str | None = Field(None, title="Registry user", description="For private images.")
    registry_password: SecretStr | None = Field(None, title="Registry password", description="Or a token.")
    ssh_key: SecretStr | None = Field(None, title="SSH key", description="The text of a private key.")
    ssh_passphrase: SecretStr | None = Field(None, title="SSH passphrase", description="If the key has one.")
    secrets: SecretDict = Field(
        default_factory=lambda: SecretDict({}),
        title="Other secrets",
        description='Values by name, for `{ secret = "NAME" }` in a recipe or a cluster.',
    )

    @classmethod
    def model_json_schema(cls, *args: Any, **kwargs: Any) -> dict[str, Any]:
        schema: dict[str, Any] = with_plain_fields(super().model_json_schema(*args, **kwargs))
        return schema
