"""Image layers, made from this machine's own files because the lab can pull nothing."""

import dataclasses
import fcntl
import gzip
import hashlib
import io
import json
import os
import re
import tarfile
import uuid
from pathlib import Path

from tests.lab.harness.system import cache_folder, run


@dataclasses.dataclass(frozen=True)
class Layer:
    path: Path
    digest: str
    diff_id: str

    @property
    def size(self):
        return self.path.stat().st_size


@dataclasses.dataclass(frozen=True)
class Symlink:
    target: str


class Tree(dict):
    """Paths in an image. A value is a Path on this machine, bytes, text, a Symlink, or None for a folder."""

    def borrow(self, path):
        """Add a file of this machine at its own path, with every link on the way to it."""
        here = Path("/")
        for index, part in enumerate(parts := Path(path).parts[1:]):
            here = here.parent if part == ".." else here / part
            if here.is_symlink():
                self[str(here)] = Symlink(os.readlink(here))
                return self.borrow(here.parent.joinpath(os.readlink(here), *parts[index + 1 :]))
        if here.is_file():
            self[str(here)] = here
        return None

    def borrow_libraries(self, *programs):
        for library in set(re.findall(r"(/\S+) \(0x", run("ldd", *programs, check=False))):
            self.borrow(library)

    def write(self, folder, compression=1):
        """Equal trees give equal digests."""
        partial = folder / f"{uuid.uuid4().hex}.partial"
        parents = {str(parent): None for name in self for parent in Path(name).parents[:-1]}
        with partial.open("wb") as file:
            packed = _Hashing(file)
            with gzip.GzipFile("", "wb", compression, packed, mtime=0) as zipped:
                plain = _Hashing(zipped)
                with tarfile.open(fileobj=plain, mode="w", copybufsize=1 << 20) as archive:
                    for name, content in sorted((parents | self).items()):
                        _add(archive, name, content)
        return Layer(partial.replace(folder / packed.digest[7:]), packed.digest, plain.digest)


def cached_layer(name, inputs, make_tree, compression=1):
    """Make a layer once for all labs, and again only when its inputs change."""
    folder = cache_folder() / name
    folder.mkdir(exist_ok=True)
    note = folder / f"{hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]}.json"
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not note.exists():
            layer = make_tree().write(folder, compression)
            note.write_text(json.dumps([layer.digest, layer.diff_id]))
    digest, diff_id = json.loads(note.read_text())
    return Layer(folder / digest[7:], digest, diff_id)


def _add(archive, name, content):
    entry = tarfile.TarInfo(name.lstrip("/"))
    entry.mode = 0o1777 if name == "/tmp" else 0o755
    if content is None:
        entry.type = tarfile.DIRTYPE
        archive.addfile(entry)
    elif isinstance(content, Symlink):
        entry.type, entry.linkname = tarfile.SYMTYPE, content.target
        archive.addfile(entry)
    elif isinstance(content, Path):
        # Python checks its bytecode against the source's time.
        entry.size, entry.mtime = content.stat().st_size, int(content.stat().st_mtime)
        with content.open("rb") as file:
            archive.addfile(entry, file)
    else:
        data = content.encode() if isinstance(content, str) else content
        entry.size = len(data)
        archive.addfile(entry, io.BytesIO(data))


class _Hashing:
    def __init__(self, file):
        self._file, self._hash = file, hashlib.sha256()
        self.tell, self.flush = file.tell, file.flush

    def write(self, data):
        self._hash.update(data)
        return self._file.write(data)

    @property
    def digest(self):
        return f"sha256:{self._hash.hexdigest()}"
