"""The layers of the stand-in's image: Python, bash and busybox, then the engine."""

import random
from pathlib import Path

from tests import standin
from tests.lab.harness.layers import Symlink, Tree, cached_layer
from tests.lab.harness.system import PYTHON, run

_UNUSED = ("test", "config-", "ensurepip", "idlelib", "lib2to3", "pydoc_data", "tkinter", "distutils")


def base_layer():
    python = Path(PYTHON).resolve()
    return cached_layer("base", (python.stat().st_mtime, Path(__file__).read_text()), lambda: _base(python))


def engine_layer(folder):
    source = standin.BIN.parent
    files = [*standin.BIN.iterdir(), *(source / "engine").glob("*.py")]
    tree = Tree({f"/opt/standin/{file.relative_to(source)}": file.read_bytes() for file in files})
    for engine in ("vllm", "sglang"):
        tree[f"/usr/local/bin/{engine}"] = Symlink(f"/opt/standin/bin/{engine}")
    # Older SGLang commands are `python3 -m sglang.launch_server`.
    module = "import runpy\nrunpy.run_path('/opt/standin/bin/sglang')\n"
    tree["/usr/lib/python3/dist-packages/sglang/launch_server.py"] = module
    return tree.write(folder)


def padding_layer(folder, megabytes, seed):
    """Bytes that do not compress."""
    noise = random.Random(f"{megabytes}/{seed}").randbytes(1 << 20)
    return Tree({f"/padding/{seed}/{index}": noise for index in range(megabytes)}).write(
        folder, compression=0
    )


def _base(python):
    tree = Tree({"/tmp": None, "/root": None, "/etc/passwd": "root:x:0:0::/root:/bin/sh\n"})
    tree["/etc/group"] = "root:x:0:\n"
    library = Path("/usr/lib") / python.name
    files = [f for f in library.rglob("*") if not f.relative_to(library).parts[0].startswith(_UNUSED)]
    for path in (PYTHON, "/bin/bash", "/bin/busybox", *files):
        tree.borrow(path)
    tree.borrow_libraries(python, "/bin/bash", "/bin/busybox", *library.glob("lib-dynload/*.so"))
    for applet in run("busybox", "--list").split():
        tree.setdefault(f"/usr/bin/{applet}", Symlink("/bin/busybox"))
    return tree
