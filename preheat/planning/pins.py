"""Names resolved to bytes, once per run, so that every rank gets the same ones."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from preheat.record import Record


class ModelFile(Record):
    """One file of a snapshot. `blob` is a SHA-256 for an LFS file, else a git blob id."""

    path: str
    size: int
    blob: str


class ModelPin(Record):
    repo: str
    requested: str | None = None
    """The revision that the recipe asked for."""
    commit: str
    files: tuple[ModelFile, ...] = ()
    skipped: tuple[ModelFile, ...] = ()
    """Copies in formats that the engine will not read. Other flags may want them, at the same commit."""

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


class ImagePin(Record):
    reference: str
    """The name that the recipe gave."""
    source: Literal["registry", "built", "node"]
    digest: str
    """`sha256:…` of the manifest for the nodes' architecture, of the build folder, or of the layer list."""
    index_digest: str | None = None
    """What the tag itself pointed at, so that a HEAD request can show that nothing has moved."""
    architecture: str | None = None
    """Docker's name for it: amd64 or arm64. Unknown for an image that is not built yet."""
    entrypoint: tuple[str, ...] | None = None
    """The image's own: empty when it has none, None when the image is not built yet."""
    user: str | None = None
    holder: str | None = None
    """The node that builds the image, or already has it."""

    @property
    def local_tag(self) -> str:
        """The name under which every node keeps these bytes, whatever its image store."""
        return "preheat-pinned:" + self.digest.replace(":", "-")


class Pins(Record):
    image: ImagePin | None = None
    models: tuple[ModelPin, ...] = ()
    unpinned: tuple[str, ...] = Field(default=(), exclude_if=lambda names: not names)
    """Tokenizers and adapters that the engine is left to find, by the names in `args`."""

    @property
    def versions(self) -> set[str]:
        """The image's digest and the models' commits."""
        return {*([self.image.digest] if self.image else []), *(model.commit for model in self.models)}
