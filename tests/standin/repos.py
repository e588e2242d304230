"""What the local Hub holds: files, commits and repositories."""

import dataclasses
import functools
import hashlib
import json
import random
from pathlib import Path

_LFS_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".gguf", ".onnx", ".h5", ".msgpack")
_LFS_SIZE = 10 << 20
BLOCK = 1 << 20


@functools.lru_cache(64)
def _noise(seed, size):
    return memoryview(random.Random(seed).randbytes(size))


class Synthetic:
    """Seeded bytes of any size that take no disk and do not compress."""

    def __init__(self, size, seed=""):
        self.size = size
        self._seed = str(seed)

    def read(self, start, end):
        noise = _noise(self._seed, min(BLOCK, self.size))
        for index in range(start // BLOCK, -(-end // BLOCK)):
            # Each block begins with its number, so one that lands in the wrong place changes the hash.
            block = index.to_bytes(4, "little") + noise[4:]
            yield block[max(start - index * BLOCK, 0) : end - index * BLOCK]


class File:
    def __init__(self, name, content):
        """The content is text, bytes, a Path or a Synthetic."""
        self._content = content.encode() if isinstance(content, str) else content
        if isinstance(content, Path):
            self.size = content.stat().st_size
        else:
            self.size = content.size if isinstance(content, Synthetic) else len(self._content)
        self.lfs = name.endswith(_LFS_SUFFIXES) or self.size >= _LFS_SIZE
        digest = hashlib.sha256() if self.lfs else hashlib.sha1(b"blob %d\0" % self.size)
        for block in self.read(0, self.size):
            digest.update(block)
        self.etag = digest.hexdigest()

    def read(self, start, end):
        if isinstance(self._content, Synthetic):
            yield from self._content.read(start, end)
        elif isinstance(self._content, Path):
            with self._content.open("rb") as file:
                file.seek(start)
                for offset in range(start, end, BLOCK):
                    yield file.read(min(BLOCK, end - offset))
        else:
            yield self._content[start:end]

    def data(self):
        return b"".join(self.read(0, self.size))

    def entry(self, name):
        entry = {"type": "file", "path": name, "size": self.size, "oid": self.etag}
        if self.lfs:
            entry["oid"] = hashlib.sha1(self.etag.encode()).hexdigest()
            entry["lfs"] = {"oid": self.etag, "size": self.size, "pointerSize": 134}
        return entry


@dataclasses.dataclass
class Repo:
    token: str | None = None
    """When set, the repository is gated: its files need this token."""
    private: bool = False
    """A private repository also hides that it exists."""
    commits: dict[str, dict[str, File]] = dataclasses.field(default_factory=dict)
    refs: dict[str, str] = dataclasses.field(default_factory=dict)

    def commit(self, contents, branch):
        files = {name: File(name, content) for name, content in contents.items()}
        listing = sorted((name, file.etag) for name, file in files.items())
        sha = hashlib.sha1(json.dumps(listing).encode()).hexdigest()
        self.commits[sha] = files
        self.refs[branch] = sha
        return sha


def model_files(size=1 << 20, shards=2, seed=""):
    """A model whose weights add up to `size` bytes. Change or add entries to make another revision."""
    names = [f"model-{shard + 1:05}-of-{shards:05}.safetensors" for shard in range(shards)]
    index = {"metadata": {"total_size": size}, "weight_map": {f"layer.{i}": n for i, n in enumerate(names)}}
    return {
        "config.json": json.dumps({"architectures": ["StandinForCausalLM"], "max_position_embeddings": 4096}),
        "tokenizer_config.json": json.dumps({"chat_template": "{{ messages }}"}),
        "model.safetensors.index.json": json.dumps(index),
    } | {name: Synthetic(size // shards, f"{seed}/{name}") for name in names}


def folder_files(folder):
    return {str(path.relative_to(folder)): path for path in Path(folder).rglob("*") if path.is_file()}
