"""`preheat bench` against the stand-in engine, whose timing is known.

Run it from the repository root: python -m benchmarks.accuracy_standin
"""

import json
import subprocess
import sys

from tests import standin
from tests.lab.harness.command import executable

TOLERANCE = 0.05
# TTFT in ms, TPOT in ms, tokens a chunk, concurrency
CASES = [(200, 20, 1, 1), (200, 20, 1, 16), (200, 20, 4, 16), (50, 5, 1, 1), (1000, 40, 1, 256)]


def measure(options, **knobs):
    """The first point of `preheat bench` against a new stand-in, and what the stand-in counted."""
    with standin.running(env={f"STANDIN_{name.upper()}": str(knob) for name, knob in knobs.items()}) as url:
        command = [executable(), "bench", "--url", url, "--json", *map(str, options)]
        report = subprocess.run(command, capture_output=True, check=True).stdout
        return json.loads(report)["points"][0], standin.describe(url)["totals"]


def main():
    rows, worst = [], 0
    for ttft, tpot, chunk, streams in CASES:
        options = ["--concurrency", streams, "--output-len", 65]
        point, _ = measure(options, ttft_ms=ttft, tpot_ms=tpot, tokens_per_chunk=chunk)
        cells = [streams, chunk]
        for true, found in ((ttft, point["ttft_ms"]["mean"]), (tpot, point["tpot_ms"]["mean"])):
            cells += [true, f"{found:.2f} ({found / true - 1:+.1%})"]
            worst = max(worst, abs(found / true - 1))
        rows.append(cells)
    print("streams | tokens a chunk | true TTFT, ms | measured | true TPOT, ms | measured")
    for cells in rows:
        print(*cells, sep=" | ")
    return worst > TOLERANCE


if __name__ == "__main__":
    sys.exit(main())
