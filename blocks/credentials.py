"""Secrets, editable in the Prefect UI."""

from __future__ import annotations

from typing import Any

from prefect.blocks.core import Block
from prefect.blocks.fields import SecretDict
from prefect.client.schemas.objects import BlockDocument
from pydantic import Field, SecretStr, model_validator

from preheat.blocks.credentials_form import ROWS, credentials_form, rows_for
from preheat.blocks.rules import with_rules
from preheat.server.block_data import credentials_data, credentials_table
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
    secrets: SecretDict = Field(default_factory=lambda: SecretDict({}))
    """Values by name, for `{ secret = "NAME" }` in a recipe or a cluster."""

    @property
    def other_secrets(self) -> SecretDict:
        """`secrets`, under the name of the form's field. Prefect reads an attribute for each of those."""
        return self.secrets

    @model_validator(mode="before")
    @classmethod
    def _from_the_form(cls, given: object) -> object:
        return credentials_table(given) if isinstance(given, dict) else given

    @classmethod
    def model_json_schema(cls, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return credentials_form(super().model_json_schema(*args, **kwargs))

    @classmethod
    def form_with_room(cls, highest_row: int) -> dict[str, Any]:
        return credentials_form(super().model_json_schema(), rows_for(highest_row))

    def _to_block_document(self, *args: Any, include_secrets: bool = False, **kwargs: Any) -> BlockDocument:
        document = super()._to_block_document(*args, **kwargs, include_secrets=include_secrets)  # type: ignore[misc]
        table = self.secrets.get_secret_value() if isinstance(self.secrets, SecretDict) else self.secrets
        shown = table if include_secrets else dict.fromkeys(table, "********")
        data = credentials_data({**document.data, "secrets": shown}, most_rows=ROWS)
        document.data = with_rules(data, self.model_json_schema())
        return document
