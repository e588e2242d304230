"""Each figure beside its target."""

import contextlib


def _gateway(measure, key):
    return lambda r: r["gateway"][measure]["gateway"][key]


def _cpu_against_smg(results):
    cpu = results["gateway"]["cpu"]
    return cpu["gateway"]["us_a_chunk"] / cpu["smg"]["us_a_chunk"]


_TARGETS = (
    ("cold deploy, 4 nodes, against the wire", lambda r: r["cold"]["times_the_wire"], "<=", 1.25),
    ("the same, less the gates", lambda r: r["cold"]["times_the_wire_without_gates"], "<=", 1.15),
    (
        "sparkrun's time against preheat's",
        lambda r: r["sparkrun"]["seconds"] / r["cold"]["seconds"],
        ">=",
        2.5,
    ),
    ("32 nodes against 2", lambda r: r["nodes"]["ratio"], "<=", 1.15),
    *(
        (f"download, {name}: {what}", lambda r, files=files, key=key: r["download"][files][key], *target)
        for files, name in (("one", "one file"), ("many", "many files"))
        for what, key, *target in (
            ("resolves for each", "resolves_a_file", "<=", 1),
            ("against the link", "times_the_link", "<=", 1.15),
            ("against huggingface_hub", "times_faster", ">=", 1),
        )
    ),
    ("copy: CPU against a plain pipeline", lambda r: r["copy"]["times_the_floor"], "<=", 1.3),
    ("copy: interpreter lock held, s a GB", lambda r: max(r["copy"]["lock_s_per_gb"].values()), "<=", 0.1),
    ("copies sent by the Hub and the registry", lambda r: r["cold"]["origin_copies"], "<=", 1.05),
    ("copies over the uplink, with headers and SSH", lambda r: r["cold"]["uplink_copies"], "<=", 1.05),
    (
        "copy rate against rsync",
        lambda r: r["copy"]["preheat"]["mb_per_s"] / r["copy"]["rsync"]["mb_per_s"],
        ">=",
        1,
    ),
    ("downtime beyond the engine's own, s", lambda r: r["downtime"]["beyond_s"], "<=", 2),
    ("loading preloaded weights, against cold ones", lambda r: r["preload"]["ratio"], "<=", 1),
    ("deploy with nothing to change, s", lambda r: r["commands"]["unchanged"]["median_s"], "<=", 5),
    ("the same, against 0a2a1ea", lambda r: r["commands"]["unchanged"]["ratio"], "<=", 0.6),
    ("plan --offline, s", lambda r: r["commands"]["plan"]["median_s"], "<=", 1),
    ("status, s", lambda r: r["commands"]["status"]["median_s"], "<=", 1),
    ("the same, against 0a2a1ea", lambda r: r["commands"]["status"]["ratio"], "<=", 0.6),
    *(
        (
            f"ten times the {more}: {what}",
            lambda r, more=more, key=key: r["scale"][more]["ratios"][key],
            "<=",
            most,
        )
        for more in ("bytes", "files")
        for what, key, most in (
            ("time", "seconds", 11),
            ("controller's memory", "controller_mb", 1.2),
            ("agent's memory", "agent_mb", 1.2),
        )
    ),
    (
        "libraries compiled by vLLM's second boot",
        lambda r: r["vllm"]["second"]["libraries_compiled"],
        "<=",
        0,
    ),
    ("at rest: serve and its server, % of a core", lambda r: r["rest"]["cpu_percent"], "<=", 20),
    ("at rest: memory's growth", lambda r: r["rest"]["memory_growth"], "<=", 1.02),
    ("at rest: runs started", lambda r: r["rest"]["runs"], "<=", 0),
    ("from a rank's death to its heal, s", lambda r: r["rest"]["heal"]["longest_s"], "<=", 10),
    ("the database after a year with 10 services, GB", lambda r: r["rest"]["year_gb"], "<=", 1),
    ("gateway: added to the median TTFT, ms", _gateway("ttft", "added_ms"), "<=", 2),
    ("gateway: CPU a chunk against smg's", _cpu_against_smg, "<=", 2),
    ("gateway: streams open at once", _gateway("waves", "open_at_once"), ">=", 4096),
    ("gateway: streams that failed", _gateway("waves", "failed"), "<=", 0),
    ("gateway: memory's growth over the waves", _gateway("waves", "growth"), "<=", 1.1),
    ("gateway: memory's growth over long streams", _gateway("long_streams", "growth"), "<=", 1.1),
)


def table(results):
    """A line for each target whose cases have run."""
    for name, figure, relation, target in _TARGETS:
        with contextlib.suppress(KeyError):
            value = figure(results)
            met = value <= target if relation == "<=" else value >= target
            yield f"{name:<48}{value:>8.2f}  {relation} {target:<6}{'met' if met else 'MISSED'}"
