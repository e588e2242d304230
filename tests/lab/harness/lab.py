"""The lab as a whole, and the files that a user of it would write."""

import contextlib
import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import tomlkit

from tests import standin
from tests.lab.harness import standin_image
from tests.lab.harness.command import Command
from tests.lab.harness.layers import Tree
from tests.lab.harness.network import Network
from tests.lab.harness.node import UID, USER, Node, empty
from tests.lab.harness.registry import ARCHITECTURE, Registry
from tests.lab.harness.slot import Slot
from tests.lab.harness.system import PATH, run
from tests.standin.hub import Hub

MODEL = "lab/tiny"
_REGISTRY_PORTS = range(5000, 5004)
_NOT_INHERITED = ("HF_", "XDG_", "SSH_AUTH_SOCK", "DOCKER_", "FORCE_COLOR")


class Lab:
    """Nodes n1, n2 and so on. This machine is the controller, and reaches them over `uplink`.

    The Hub and the registries are behind `uplink` too. `shared` appears on every node at /mnt, and `home` is
    the controller's HOME.
    """

    def __init__(self, nodes=2):
        self.nodes, self._extra_registries, self._commands = [], [], []
        self._numbers = itertools.count(1)
        self.resets = 0
        with contextlib.ExitStack() as self._cleanup:
            self._assemble()
            self.grow(nodes)
            self._cleanup = self._cleanup.pop_all()

    def _assemble(self):
        self._slot = Slot.claim()
        self._cleanup.callback(self._slot.release)
        self.folder = self._slot.folder
        self.home, self.shared, self._layers = (self.folder / name for name in ("home", "shared", "layers"))
        for folder in (self.home, self.shared, self._layers):
            folder.mkdir()
        os.chown(self.shared, UID, UID)
        self.key, self.known_hosts = self.folder / "key", self.folder / "known_hosts"
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.key)
        self._network = Network(self._slot)
        self.uplink = self._network.uplink
        self.address = self.uplink.address
        self._registry_addresses = [f"{self.address}:{port}" for port in _REGISTRY_PORTS]
        self.registry = Registry(self.folder / "registry", self._registry_addresses[0])
        self._cleanup.callback(self.registry.stop)
        self.hub = self._cleanup.enter_context(Hub(self.address))
        self.hub.publish(MODEL)
        self._cleanup.callback(self._end_extras)

    def grow(self, count):
        """Return the first `count` nodes, adding any that are missing."""
        public_key = self.key.with_suffix(".pub").read_text()
        numbers = range(len(self.nodes) + 1, count + 1)
        new = [Node(n, self._slot, self._network, public_key, self._registry_addresses) for n in numbers]
        for node in new:
            node.power_on()
            self._cleanup.callback(node.power_off)
        for node in new:
            node.wait_until_up()
        self.nodes += new
        self.known_hosts.write_text("".join(f"{node.host} {node.host_key}\n" for node in self.nodes))
        return self.nodes[:count]

    def add_registry(self, **options):
        """Another registry, until the next reset. It takes `login`, `notify` and `notify_headers`."""
        address = self._registry_addresses[len(self._extra_registries) + 1]
        self._extra_registries.append(Registry(self._new_path("registry"), address, **options))
        return self._extra_registries[-1]

    def image(
        self,
        name="standin:1",
        *,
        env=None,
        entrypoint=("vllm", "serve"),
        padding=(),
        files=None,
        registry=None,
        architecture=ARCHITECTURE,
    ):
        """Push a stand-in image. Its version is its tag, unless `env` sets STANDIN_VERSION.

        `padding` adds a layer for each size in MiB, or pair of size and seed; `files` adds one with texts.
        """
        layers = [standin_image.base_layer(), standin_image.engine_layer(self._layers)]
        for index, pad in enumerate(padding):
            layers.append(
                standin_image.padding_layer(self._layers, *pad if type(pad) is tuple else (pad, index))
            )
        if files:
            layers.append(Tree(files).write(self._layers))
        variables = {"PATH": PATH, "STANDIN_VERSION": name.partition(":")[2]} | (env or {})
        config = {"Env": [f"{key}={value}" for key, value in variables.items()], "Entrypoint": entrypoint}
        return (registry or self.registry).push(name, layers, config, architecture)

    def cluster(self, nodes=2, *, node_keys=None, **keys):
        """Write a cluster file. `keys` replace top-level keys, `node_keys` a named node's. None omits."""
        entries = [
            _given(
                {"name": n.name, "host": n.host, "fabric_ip": n.fabric_ip} | (node_keys or {}).get(n.name, {})
            )
            for n in self.grow(nodes)
        ]
        ssh = {"user": USER, "key_file": str(self.key), "known_hosts": str(self.known_hosts)}
        document = _given({"name": "lab", "hardware": "cpu", "ssh": ssh, "nodes": entries} | keys)
        path = self._new_path("cluster").with_suffix(".toml")
        path.write_text(tomlkit.dumps(document))
        return path

    def recipe(self, image=None, *, service="svc", nodes=2, beside=None, **keys):
        """Write SERVICE/recipe.toml for the stand-in. `beside` maps paths such as mods/a.sh to their text."""
        folder = self._new_path("recipe") / service
        document = {"engine": "vllm", "model": MODEL, "required_nodes": nodes, "tensor_parallel_size": nodes}
        if "docker_image" not in keys:
            document["docker_image"] = str(image or self.image())
        for name, text in ({"recipe.toml": tomlkit.dumps(_given(document | keys))} | (beside or {})).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
            (folder / name).chmod(0o755 if text.startswith("#!") else 0o644)
        return folder / "recipe.toml"

    def env(self):
        """The controller's environment."""
        kept = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
        hub = {"HF_ENDPOINT": self.hub.url, "HF_HUB_DISABLE_TELEMETRY": "1"}
        return kept | hub | {"HOME": str(self.home), "no_proxy": "*", "COLUMNS": "200"}

    def spawn(self, *arguments, env=None, **streams):
        """Start `preheat`, and return while it runs."""
        self._commands.append(Command(arguments, self.env() | (env or {}), self._new_path("run"), **streams))
        return self._commands[-1]

    def preheat(self, *arguments, env=None, timeout=300):
        return self.spawn(*arguments, env=env).finish(timeout)

    def serving(self, node=0, port=8000, key=None):
        """What the stand-in on a node says of itself, if it completes a request. Otherwise None."""
        url = f"http://{self.nodes[node].host}:{port}"
        with contextlib.suppress(OSError):
            standin.ask(f"{url}/v1/completions", {"prompt": "Are you there?", "max_tokens": 2}, key=key)
            return standin.describe(url)
        return None

    def heal(self):
        """Undo every injected fault and end every command. What serves goes on serving."""
        self._end_extras()
        self.uplink.reset()
        self.registry.reset()
        self.hub.reset()
        for node in self.nodes:
            node.heal()

    def reset(self, *, keep_images=False):
        """Back to empty nodes, sound links, and a Hub that holds only MODEL. Pushed images stay."""
        self.resets += 1
        self.heal()
        self.hub.repos.clear()
        self.hub.publish(MODEL)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda node: node.wipe(keep_images=keep_images), self.nodes))
        empty(self.home)
        empty(self.shared)

    def close(self):
        self._cleanup.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _end_extras(self):
        while self._commands:
            self._commands.pop().kill()
        while self._extra_registries:
            self._extra_registries.pop().stop()

    def _new_path(self, kind):
        return self.folder / f"{kind}-{next(self._numbers)}"


def _given(keys):
    return {name: value for name, value in keys.items() if value is not None}
