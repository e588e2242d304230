"""How much of a speculative draft llama.cpp accepts, with random tokens and with text.

Run it from the repository root, with llama-server on PATH: python -m benchmarks.draft_acceptance
"""

import json
import re
import subprocess
import tempfile
from pathlib import Path

from tests.lab.harness.command import executable
from tests.llama.models import chat_repo
from tests.llama.server import llama_server

WORKLOAD = ["--concurrency", "1", "--requests", "8", "--output-len", "96", "--set", "flush_cache=false"]
_COUNTS = re.compile(r"(\d+) accepted / +(\d+) generated")


def measure(model, flags, dataset):
    """Output tokens, then accepted and drafted tokens from the log of a new server."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "server.log")
        with llama_server(model, "--ctx-size", "1024", "--spec-draft-n-max", "4", *flags, log=log) as url:
            command = [executable(), "bench", "--url", url, "--dataset", dataset, "--json", *WORKLOAD]
            report = subprocess.run(command, capture_output=True, check=True).stdout
        counts = _COUNTS.findall(log.read_text(errors="replace"))
    accepted, drafted = (sum(int(pair[place]) for pair in counts) for place in (0, 1))
    return json.loads(report)["points"][0]["output_tokens"], accepted, drafted


def main():
    files = chat_repo()
    small = min(path for name, path in files.items() if name.startswith("Q4_0"))
    ngram = ["--spec-ngram-simple-size-n", "3", "--spec-ngram-simple-size-m", "4"]
    drafts = {
        "n-gram": ["--spec-type", "ngram-simple", *ngram],
        "Q4_0 model": ["--spec-type", "draft-simple", "--spec-draft-model", small],
    }
    print("| draft | dataset | output tokens | drafted | accepted | share of the output |")
    print("| --- " * 6 + "|")
    for name, flags in drafts.items():
        for dataset in ("random", "text"):
            output, accepted, drafted = measure(files["model-Q8_0.gguf"], flags, dataset)
            shares = f"{accepted / max(drafted, 1):.0%} | {accepted / output:.0%}"
            print(f"| {name} | {dataset} | {output} | {drafted} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
