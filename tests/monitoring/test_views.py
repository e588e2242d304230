"""The tables of `status` and `top`, and the lines of `status --check`."""

import pytest

from preheat.cli.load_view import node_table, service_table
from preheat.cli.status_view import print_service
from preheat.errors import PreheatError
from preheat.gateway.status import GatewayStatus, ModelStatus
from preheat.gateway.steering import Backend
from preheat.nodes.activity import GpuUse, HostUse
from preheat.state.load import Load, Sample
from preheat.state.load.sampling import ServerSample
from preheat.state.status import NodeStatus, Status, places_in_words
from preheat.state.status.loaded import with_load, with_nodes_use
from preheat.state.status.troubles import troubles_of
from tests.unit.state.test_status import scene, status

UP, OFF = NodeStatus(name="n1", reachable=True), NodeStatus(name="n2", reachable=False, error="no\nroute")
GIB = 1 << 30


def service(words="up", **changes):
    return status(scene(words, wanted=len(words.split()))).model_copy(update=changes)


def gateway(state="running", up=True, in_flight=0, held=0):
    backend = Backend(replica="svc", url="http://n1", routed=True, up=up, in_flight=in_flight)
    model = ModelStatus(model="a/b", aliases=(), backends=(backend,), in_flight=in_flight, held=held)
    return GatewayStatus(url="http://n1:4000", node="n1", state=state, open=True, models=(model,))


def words(lines):
    return [" ".join(line.plain.split()) for line in lines]


@pytest.mark.parametrize(
    ("services", "nodes", "front", "expected"),
    [
        (["up up"], [UP, OFF], gateway(), []),
        (["off"], [UP], gateway("stopped"), []),
        ([], [UP], None, []),
        (["dead"], [UP], None, ["svc is down: rank 0 on n1 exited with code 1"]),
        (["up dead"], [UP], None, ["svc is degraded, with 1 of 2 replicas serving: replica 2: rank 0 on n2"]),
        (["booting"], [UP], None, ["svc is interrupted: a deploy was interrupted; `preheat start svc`"]),
        (["dead"], [UP], gateway("stopped"), ["the gateway on n1 is stopped", "svc is down"]),
        ([], [UP], gateway("down"), ["the gateway on n1 is down"]),
        (["up"], [UP], gateway(up=False), ["svc runs, but the gateway sends it no requests"]),
        ([], [OFF], None, ["n2 does not answer: no route"]),
    ],
)
def test_check_has_a_line_for_each_thing_that_should_serve_and_does_not(services, nodes, front, expected):
    found = troubles_of([service(each) for each in services], nodes, front)
    assert [line[: len(start)] for line, start in zip(found, expected, strict=True)] == expected


def test_a_damaged_record_is_a_trouble_although_nobody_knows_what_it_wanted():
    assert troubles_of([service("off", state="damaged", detail="it is empty")], [UP], None) == [
        "svc is damaged: it is empty"
    ]


@pytest.mark.parametrize(
    ("load", "expected"),
    [
        (None, "svc serving - - - - - - - n1"),
        (Load(running=0, queued=0, output_tokens_per_s=0, kv_cache_used=0), "svc serving 0 0 0 - - 0% - n1"),
        (
            Load(queued=2, held=3, ttft_s=0.21, tpot_s=0.0042, gpu_busy=0.97),
            "svc serving - 5 - 210ms 4.2ms - 97% n1",
        ),
        (
            Load(output_tokens_per_s=123456, ttft_s=1.26, tpot_since_start_s=0.02),
            "svc serving - - 123k 1.3s 20ms* - - n1",
        ),
    ],
)
def test_what_is_unknown_is_a_dash_and_never_a_zero(load, expected):
    _, row, *note = words(service_table([service(load=load)], 80))
    assert (row, bool(note)) == (expected, "*" in expected)


@pytest.mark.parametrize("name", ["a-very-long-name-" * 5, "模型" * 20, "[bold]x\x1b[2J\ny"])
def test_a_service_is_one_line_of_80_columns_with_all_its_figures(name):
    load = Load(running=1024, queued=4096, output_tokens_per_s=99_000, ttft_since_start_s=0.5, tpot_s=0.1)
    wide = service("up dead", service=name, load=load, nodes=("a-long-node-name",) * 8)
    _, row, _ = service_table([wide], 80)
    assert row.cell_len <= 80 and row.plain.isprintable() and row.plain.startswith(name[:3])
    assert "degraded 1/2 1024 4096 99000 500ms* 100ms" in words([row])[0]


def loaded(found, front=None, gpus=()):
    bare = Status(cluster="c", gateway=front, services=(found,), nodes=(UP, OFF))
    host = HostUse(memory_bytes=100, memory_available_bytes=25)
    blind = Sample(fingerprint="f", servers=(ServerSample(rank="0", missing="mlx publishes no metrics"),))
    return with_load(with_nodes_use(bare, {"n1": host}, {"n1": gpus}), {"svc": (None, blind)})


def gpu(index, busy, used_gb):
    return GpuUse(index=index, busy=busy, memory_used_bytes=used_gb * GIB, memory_bytes=80 * GIB, power_w=100)


def on_gpus(indices):
    found = service()
    [replica] = found.replicas
    ranks = tuple(rank.model_copy(update={"gpus": indices}) for rank in replica.ranks)
    return found.model_copy(update={"replicas": (replica.model_copy(update={"ranks": ranks}),)})


@pytest.mark.parametrize(("indices", "busy"), [((1, 2), 0.25), (None, 0.75), ((), None)])
def test_a_services_gpu_use_is_that_of_the_gpus_that_it_works_on(indices, busy):
    gpus = (gpu(0, 1, 70), gpu(1, 0.5, 70), gpu(2, 0, 0))
    assert loaded(on_gpus(indices), gpus=gpus).services[0].load.gpu_busy == busy


def test_the_gateway_counts_the_requests_of_an_engine_that_has_no_metrics():
    load = loaded(service(), gateway(in_flight=3, held=2)).services[0].load
    assert (load.running, load.held, load.queued) == (3, 2, None)
    assert loaded(service(), gateway("down")).services[0].load.running is None


def test_a_node_is_one_line_with_its_gpus_and_services():
    found = loaded(service(), gpus=(gpu(0, 1, 70), gpu(1, 0, 0)))
    assert words(node_table(found, 80))[1:] == [
        "n1 up 75% 50% 70/160 - 200W █▁ svc",
        "n2 unreachable - - - - - - -",
    ]
    drained = found.model_copy(update={"nodes": (OFF.model_copy(update={"drained": True}),)})
    assert words(node_table(drained, 80))[1].startswith("n2 drained, off")
    assert loaded(service(), gpus=PreheatError("no driver")).nodes[0].gpu_error == "no driver"


def test_an_image_that_is_named_by_its_digest_shows_that_once(capsys):
    digest = "sha256:" + "a" * 64
    print_service(service(image=f"engine:1@{digest}", image_digest=digest), "lab")
    assert f"engine:1 ({digest[:19]})" in capsys.readouterr().out


def test_a_status_says_where_each_service_runs_and_on_what():
    found = service("up up")
    assert (found.nodes, found.image_tag, found.engine) == (("n1", "n2"), "engine:1", "vllm")
    assert (
        places_in_words(found.model_copy(update={"gpus": {"n1": (0, 1), "n2": None}})) == "n1 (GPUs 0,1), n2"
    )
