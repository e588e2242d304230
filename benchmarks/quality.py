"""What the quality gate catches, and how often it cries wolf: python -m benchmarks.quality

Each row is a real `preheat deploy` of SmolLM2-135M on llama.cpp, with the gate's default settings. The recipe
stays as it is, and the engine's build changes under it, as it would with a new image.
"""

import argparse
import contextlib
import itertools
import os
import tempfile
from pathlib import Path

from preheat.server.background import stop_server
from tests.flows.gateway_site import gateway_site
from tests.llama.models import instruct_repo
from tests.llama.recipes import llama_recipe
from tests.quality.builds import Build

HEALTHY = {
    "the same build": (),
    "another batch size": ("--batch-size", 64, "--ubatch-size", 64),
    "another attention kernel": ("--flash-attn", "off"),
    "one slot": ("--parallel", 1),
    "no prompt cache": ("--no-cache-prompt",),
}
DAMAGE = {
    "wrong RoPE scale": ("--rope-scale", 2),
    "wrong RoPE base": ("--rope-freq-base", 10000),
    "wrong chat template": ("--chat-template", "llama2"),
    "template without its system prompt": ("--chat-template-file", "{folder}/bare.jinja"),
    "4-bit KV cache": ("--cache-type-k", "q4_0", "--cache-type-v", "q4_0"),
    "Q4_0 weights": ("--model", "{q4}"),
    "a BOS token too many": ("--override-kv", "tokenizer.ggml.add_bos_token=bool:true"),
    "wrong norm epsilon": ("--override-kv", "llama.attention.layer_norm_rms_epsilon=float:0.01"),
    "leaked end-of-turn markers": ("--special",),
}
BARE = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}{% endfor %}"
    "{{ '<|im_start|>assistant\\n' }}"
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", choices=("Q8_0", "F16"), default="Q8_0")
    parser.add_argument("--redeploys", type=int, default=20)
    options, files = parser.parse_args(), instruct_repo()
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        folder = Path(scratch)
        os.environ.update(PREHEAT_HOME=str(folder / "home"), PREHEAT_SERVER_PORT="0")
        site = stack.enter_context(gateway_site(folder, nodes=1, gateway=None))
        stack.callback(stop_server)
        (folder / "bare.jinja").write_text(BARE)
        places = {"folder": folder, "q4": files[min(name for name in files if name.startswith("Q4_0/"))]}
        deploy = deployer(site, str(files[f"model-{options.weights}.gguf"]), places)

        print(
            "| build | verdict | prompts | seconds | highest drift | its limit | why |\n" + "| --- " * 7 + "|"
        )
        deploy("the reference", ())
        caught = sum(deploy(name, flags) for name, flags in DAMAGE.items())
        builds = itertools.islice(itertools.cycle(HEALTHY.items()), options.redeploys)
        alarms = sum(deploy(name, flags) for name, flags in builds)
    print(f"\n{caught} of {len(DAMAGE)} kinds of damage were caught.")
    print(f"{alarms} false alarms in {options.redeploys} healthy redeploys.")
    return int(alarms > 0)


def deployer(site, model, places):
    build = Build(site.folder / "llama-server", ["llama-server"])
    keys = {"host": "127.0.0.1", "port": site.port, "entrypoint": build.entrypoint, "quality": {}}
    recipe = llama_recipe(site.folder, "svc", model, "--ctx-size=1024", **keys)

    def deploy(name, flags):
        """Prints a row, and returns whether the gate turned the release away."""
        build.becomes(*(str(flag).format(**places) for flag in flags))
        run = site.run("deploy", recipe, "--force").finish(1200)
        if not (quality := run.json["quality"]):
            raise SystemExit(f"{name} did not reach the quality gate:\n{run}")
        verdict = quality["verdict"]
        worst = max(verdict["drifts"], key=lambda each: each["drift"] / each["limit"], default={})
        why = ", ".join(f"{each['check']} ({each['of']})" for each in verdict["breaches"])
        figures = (quality["prompts"], round(quality["seconds"]), worst.get("drift"), worst.get("limit"))
        print("|", " | ".join(map(str, (name, verdict["outcome"], *figures, why))), "|", flush=True)
        return bool(verdict["breaches"])

    return deploy


if __name__ == "__main__":
    raise SystemExit(main())
