"""A gateway for a lab cluster: an image to pull, or all that a build of one needs."""

import contextlib
import functools
import http.server
import os
import sys
import tempfile
import threading
from importlib.metadata import version
from pathlib import Path

import pip
import uvloop

from tests.lab.harness import standin_image
from tests.lab.harness.layers import Tree, cached_layer
from tests.lab.harness.system import PATH, PYTHON, cache_folder, run
from tests.lab.harness.vllm_image import SITE, files_under

PORT = 4000
_PACKAGES = ("aiohttp", "prometheus-client", "uvloop")
_PIP = (sys.executable, "-m", "pip", "--python", PYTHON)


def table(lab, registry=None, **keys):
    """For `lab.cluster(gateway=...)`. Like an engine's image, its image has an entrypoint of its own."""
    layers = [*_python(), cached_layer("gateway", _inputs(), _installed, compression=0)]
    config = {"Env": [f"PATH={PATH}"], "Entrypoint": ["vllm", "serve"]}
    return {"image": str((registry or lab.registry).push("gateway:1", layers, config))} | keys


def url(lab, node=0):
    return f"http://{lab.nodes[node].host}:{PORT}"


@contextlib.contextmanager
def buildable(lab, name):
    """Push `name`, an image with Python and a pip that takes its packages from this machine."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=_wheels())
    with http.server.ThreadingHTTPServer((lab.address, 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        files = files_under(Path(pip.__file__).parent)
        layer = cached_layer(
            "pip", pip.__version__, lambda: Tree({f"{SITE}/pip/{n}": files[n] for n in files})
        )
        index = f"http://{lab.address}:{server.server_port}/"
        settings = {
            "NO_INDEX": 1,
            "FIND_LINKS": index,
            "TRUSTED_HOST": lab.address,
            "BREAK_SYSTEM_PACKAGES": 1,
        }
        env = [f"PATH={PATH}", *(f"PIP_{key}={value}" for key, value in settings.items())]
        try:
            yield lab.registry.push(name, [*_python(), layer], {"Env": env})
        finally:
            server.shutdown()


def _python():
    def libraries():
        tree = Tree()
        tree.borrow_libraries(*Path(uvloop.__file__).parent.glob("*.so"))
        return tree

    base = standin_image.base_layer()
    return [base, cached_layer("gateway-libraries", (base.digest, _inputs()), libraries)]


def _inputs():
    return [f"{name}=={version(name)}" for name in _PACKAGES]


@functools.cache
def _wheels():
    folder = cache_folder() / "gateway-wheels" / "-".join(_inputs())
    if not folder.exists():
        partial = tempfile.mkdtemp(dir=cache_folder())
        run(*_PIP, "download", "--only-binary", ":all:", "--dest", partial, *_inputs(), env=os.environ)
        folder.parent.mkdir(exist_ok=True)
        with contextlib.suppress(OSError):
            os.rename(partial, folder)
    return folder


def _installed():
    with tempfile.TemporaryDirectory(dir=cache_folder()) as site:
        run(
            *_PIP,
            "install",
            "--no-compile",
            "--no-index",
            "--no-deps",
            "--target",
            site,
            *_wheels().iterdir(),
            env=os.environ,
        )
        return Tree({f"{SITE}/{name}": path.read_bytes() for name, path in files_under(Path(site)).items()})
