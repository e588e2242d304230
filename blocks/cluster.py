"""A cluster, editable in the Prefect UI."""

from __future__ import annotations

from typing import Any

from prefect.blocks.core import Block
from prefect.client.schemas.objects import BlockDocument
from pydantic import ConfigDict, model_validator

from preheat.blocks.cluster_form import cluster_form
from preheat.blocks.rules import with_rules
from preheat.server.block_data import cluster_data, cluster_table
from preheat.server.stored import CLUSTER_BLOCK
from preheat.spec.cluster import Cluster


class ClusterBlock(Block, Cluster):
    """Where preheat serves: the keys of a cluster file. Runs and `--cluster` take the block's name."""

    model_config = ConfigDict(frozen=False, defer_build=False)

    _block_type_name = "preheat cluster"
    _block_type_slug = CLUSTER_BLOCK

    @model_validator(mode="before")
    @classmethod
    def _from_the_form(cls, given: object) -> object:
        return cluster_table(given) if isinstance(given, dict) else given

    @classmethod
    def model_json_schema(cls, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return cluster_form(super().model_json_schema(*args, **kwargs))

    def _to_block_document(self, *args: Any, **kwargs: Any) -> BlockDocument:
        document = super()._to_block_document(*args, **kwargs)
        document.data = with_rules(cluster_data(document.data), self.model_json_schema())
        return document
