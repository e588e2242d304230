"""One stand-in service on two nodes, as an operator drives it."""

import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor

import docker

from tests import standin
from tests.lab.harness.system import wait_until

QUICK = {
    "boot": {"backoff": 0},
    "warmup": {"prompt_lengths": [16], "concurrency": [1], "rounds": 1},
    "quality": {"enabled": False},
    "benchmark": {"enabled": False},
}
_versions = itertools.count(1)


class Service:
    def __init__(self, lab, name="svc"):
        self.lab, self.name = lab, name
        self.cluster = lab.cluster()
        self.url = f"http://{lab.nodes[0].host}:8000"

    def image(self, *, padding=(), **settings):
        """An image of a version of its own, with the stand-in's settings built in."""
        env = {f"STANDIN_{name.upper()}": value for name, value in settings.items()}
        return self.lab.image(f"standin:v{next(_versions)}", env=env, padding=padding)

    def recipe(self, image, **keys):
        tables = {name: table | keys.pop(name, {}) for name, table in QUICK.items()}
        return self.lab.recipe(image, service=self.name, **keys, **tables)

    def deploy(self, image, *flags, secrets=None, **keys):
        """Like `run`, it returns while the command runs."""
        recipe = self.recipe(image, **keys)
        return self.lab.spawn("deploy", recipe, "--cluster", self.cluster, "--json", *flags, env=secrets)

    def run(self, command, *flags, secrets=None):
        named = () if command in ("status", "prune") else (self.name,)
        return self.lab.spawn(command, *named, "--cluster", self.cluster, *flags, env=secrets)

    def tune(self, **settings):
        """Change the settings of the head that serves now."""
        standin.ask(f"{self.url}/standin/settings", settings)

    def ranks(self):
        """The service of each container on each node, running or not."""
        found = (node.containers(stopped=True) for node in self.lab.nodes[:2])
        return [[container.labels.get("preheat.service") for container in each] for each in found]

    def logged(self, text, node=0, image=None):
        """Whether a running rank, of this image if one is given, has printed the text."""
        with contextlib.suppress(docker.errors.APIError):
            log = b"".join(container.logs() for container in self.lab.nodes[node].containers()).decode()
            return text in log and (image is None or f"Stand-in {image.tag}," in log)

    def is_booting(self, image):
        """Whether the ranks of this image have met."""
        return self.logged("2/2 ranks connected", image=image)

    def let_go(self, image, stage):
        """End the wait of an image that was made with `hold`."""
        for node in self.lab.nodes[:2]:
            node.run("touch", f"/dev/shm/standin-{image.tag}-{stage}")

    def has_container_of(self, image):
        variable = f"STANDIN_VERSION={image.tag}"
        return any(
            variable in each.attrs["Config"]["Env"] for each in self.lab.nodes[0].containers(stopped=True)
        )

    def requests(self):
        """The bodies of the latest requests that the head was sent."""
        with contextlib.suppress(OSError):
            return [each["body"] for each in standin.ask(f"{self.url}/standin/requests")]
        return []

    def busy(self):
        """Whether a request is in flight."""
        with contextlib.suppress(OSError):
            return standin.describe(self.url)["running"] > 0

    @contextlib.contextmanager
    def request_in_flight(self):
        """Hold one request open, and yield its future. Later requests are served as usual."""
        with ThreadPoolExecutor() as pool:
            self.tune(hold_prompt="Wait")
            reply = pool.submit(standin.ask, f"{self.url}/v1/completions", {"prompt": "Wait"}, timeout=600)
            wait_until(self.busy, "the request to arrive")
            try:
                yield reply
            finally:
                with contextlib.suppress(OSError):
                    self.tune(hold_prompt="")

    def assert_serves(self, version, key=None):
        """Both ranks run this version, it completes a request, and no other container is left."""
        seen = self.lab.serving(key=key)
        assert seen, "nothing serves"
        assert [rank["version"] for rank in seen["ranks"]] == [version] * 2
        assert self.ranks() == [[self.name]] * 2
        return seen

    def assert_untouched(self, before):
        assert self.assert_serves(before["version"])["started"] == before["started"], "it was restarted"

    def assert_restored(self, before):
        assert self.assert_serves(before["version"])["started"] > before["started"], "it was never stopped"

    def assert_gone(self):
        assert self.lab.serving() is None
        assert self.ranks() == [[], []]
