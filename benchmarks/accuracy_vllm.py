"""`preheat bench` against `vllm bench serve`, on one real vLLM server in the lab. It needs root.

Run it from the repository root: python -m benchmarks.accuracy_vllm [ROUNDS]
"""

import json
import statistics
import sys

from benchmarks.deploy.rig import Rig
from tests.lab.harness import vllm_image

TOLERANCE = 0.10
INPUT, OUTPUT = 64, 32
REQUESTS = {1: 16, 4: 32}
FIGURES = ("output tokens/s", "mean TTFT, ms", "mean TPOT, ms", "mean ITL, ms")


def deploy(rig):
    lab = rig.lab
    rig.reset(1)
    vllm_image.publish(lab.hub, vllm_image.SMALL_MODEL)
    keys = {"model": vllm_image.SMALL_MODEL, "args": vllm_image.ARGS, "env": vllm_image.ENV}
    cluster, recipe = lab.cluster(nodes=1), lab.recipe(vllm_image.push(lab.registry), nodes=1, **keys)
    rig.preheat("deploy", recipe, "--cluster", cluster, "--no-bench")
    return cluster


def through_preheat(rig, cluster, streams, tool):
    lengths = ["--input-len", INPUT, "--output-len", OUTPUT, "--requests", REQUESTS[streams]]
    run = rig.preheat(
        "bench", "svc", "-c", cluster, "--tool", tool, "--concurrency", streams, *lengths, "--json"
    )
    point = run.json["points"][0]
    return [point["output_tokens_per_s"], *(point[time]["mean"] for time in ("ttft_ms", "tpot_ms", "itl_ms"))]


def by_hand(lab, streams, seed):
    """vLLM's own summary, with none of preheat's arithmetic."""
    node = lab.nodes[0]
    container = node.containers()[0]
    snapshot = next(word for word in container.attrs["Args"] if "/snapshots/" in word)
    node.run(
        *("docker", "exec", container.id, "vllm", "bench", "serve", "--model", snapshot),
        *("--served-model-name", vllm_image.SMALL_MODEL, "--dataset-name", "random", "--seed", seed),
        *("--random-input-len", INPUT, "--random-output-len", OUTPUT, "--ignore-eos", "--temperature", 0),
        *("--num-prompts", REQUESTS[streams], "--max-concurrency", streams, "--disable-tqdm"),
        *("--save-result", "--result-filename", "/tmp/result.json"),
    )
    result = json.loads(node.run("docker", "exec", container.id, "cat", "/tmp/result.json"))
    return [result[name] for name in ("output_throughput", "mean_ttft_ms", "mean_tpot_ms", "mean_itl_ms")]


def main(rounds=3):
    worst = 0
    with Rig.assembled(scale=1) as rig:
        cluster = deploy(rig)
        print("streams | figure | vllm bench serve | preheat | --tool engine")
        for streams in REQUESTS:
            # The tools take turns, so that a drift of the machine falls on both.
            turns = [
                (
                    by_hand(rig.lab, streams, streams * 100 + turn),
                    through_preheat(rig, cluster, streams, "preheat"),
                )
                for turn in range(rounds)
            ]
            wrapped = through_preheat(rig, cluster, streams, "engine")
            for place, name in enumerate(FIGURES):
                theirs, ours = (statistics.median(turn[side][place] for turn in turns) for side in (0, 1))
                worst = max(worst, abs(ours / theirs - 1))
                cells = (f"{value:.1f} ({value / theirs - 1:+.1%})" for value in (ours, wrapped[place]))
                print(streams, name, f"{theirs:.1f}", *cells, sep=" | ", flush=True)
    return worst > TOLERANCE


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
