"""What 4,096 streams cost the load generator, and whether it says when it is saturated.

Run it from the repository root: python -m benchmarks.streams
"""

import sys

from benchmarks.accuracy_standin import measure

STREAMS = 4096
TTFT_MS = 2000
TPOTS_MS = (500, 200, 100, 20)


def main():
    rows = []
    for tpot in TPOTS_MS:
        point, totals = measure(["--concurrency", STREAMS, "--output-len", 64], ttft_ms=TTFT_MS, tpot_ms=tpot)
        client = point["client"]
        rows.append(
            {
                "true TPOT, ms": tpot,
                "measured": f"{point['tpot_ms']['mean']:.1f}",
                "open at once": totals["peak_running"],
                "failed": point["failed"],
                "tokens/s": f"{point['output_tokens_per_s']:,.0f}",
                "share of a core": f"{client['cpu_share']:.0%}",
                "CPU a token, µs": f"{client['cpu_s'] / point['output_tokens'] * 1e6:.0f}",
                "lag, ms": client["lag_ms"],
                "saturated": point["saturated"],
            }
        )
    for cells in (rows[0], *(row.values() for row in rows)):
        print(*cells, sep=" | ")
    return any(row["failed"] for row in rows)


if __name__ == "__main__":
    sys.exit(main())
