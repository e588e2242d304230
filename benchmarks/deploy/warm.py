"""Changes to a service that is already there."""

import itertools
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.deploy.rig import MODEL
from tests.lab.harness import vllm_image

_NODES = 4
_CHANGES = 3


def _serving(rig):
    lab = rig.lab
    rig.reset(_NODES)
    recipe, cluster = lab.recipe(rig.publish(300).image, nodes=_NODES, model=MODEL), lab.cluster(_NODES)
    rig.preheat("deploy", recipe, "--cluster", cluster)
    return recipe, cluster


def _summary(seconds):
    return {"median_s": round(statistics.median(seconds), 2), "runs_s": [round(each, 2) for each in seconds]}


def _outage(lab, change):
    """The longest time between two completions, as a client sees it."""
    answered, over = [], threading.Event()

    def ask():
        while not over.wait(0.05):
            if lab.serving():
                answered.append(time.monotonic())

    def wait_for_an_answer():
        count = len(answered)
        while len(answered) < count + 2:
            time.sleep(0.05)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(ask)
        try:
            wait_for_an_answer()
            result = change()
            wait_for_an_answer()
        finally:
            over.set()
    return max(later - earlier for earlier, later in itertools.pairwise(answered)), result


def downtime(rig):
    """An image change on 4 nodes, against stopping and starting the same containers through Docker."""
    lab, (recipe, cluster) = rig.lab, _serving(rig)
    changes, restarts, reported = [], [], []

    def restart():
        containers = [container for node in lab.nodes[:_NODES] for container in node.containers()]
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda container: container.stop(), containers))
            list(pool.map(lambda container: container.start(), containers))

    for version in range(2, 2 + _CHANGES):
        image = lab.image(f"standin:{version}")
        deploy = ("deploy", recipe, "--cluster", cluster, "--image", image, "--no-bench", "--json")
        seconds, command = _outage(lab, lambda deploy=deploy: rig.preheat(*deploy))
        changes.append(seconds)
        reported.append(command.json["downtime_s"])
        restarts.append(_outage(lab, restart)[0])
    beyond = round(statistics.median(changes) - statistics.median(restarts), 2)
    seen = {"image_change": changes, "engine_alone": restarts, "reported": reported}
    return {name: _summary(seconds) for name, seconds in seen.items()} | {"beyond_s": beyond}


def vllm(rig):
    """Real vLLM on CPU: its first boot and its second, each to the end of warmup."""
    lab, (node,) = rig.lab, rig.reset(1)
    vllm_image.publish(lab.hub, vllm_image.SMALL_MODEL)
    compiling = [word for word in vllm_image.ARGS if word != "--enforce-eager"]
    settings = {"model": vllm_image.SMALL_MODEL, "args": compiling, "env": vllm_image.ENV}
    recipe = lab.recipe(vllm_image.push(lab.registry), nodes=1, **settings)
    deploy, compiled = (
        ("deploy", recipe, "--cluster", lab.cluster(1), "--no-bench", "--force", "--json"),
        set(),
    )

    def boot():
        stages = rig.preheat(*deploy).json["stages"]
        libraries = {
            (path, path.stat().st_mtime_ns) for path in node.home.glob(".local/share/preheat/jit/**/*.so")
        }
        new = libraries - compiled
        compiled.update(libraries)
        seconds = {name: stages[name] for name in ("launch", "health", "warmup")}
        return {"seconds": round(sum(seconds.values()), 1), "stages": seconds, "libraries_compiled": len(new)}

    first = boot()
    if not first["libraries_compiled"]:
        raise RuntimeError("the first boot compiled nothing, so the second would prove nothing")
    return {"first": first, "second": boot()}
