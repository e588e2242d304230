"""The series, and the alert rules and the dashboard that are made of them."""

import re
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from prometheus_client import generate_latest

from preheat.deployments.monitoring.exporter import Exporter, shipped
from preheat.deployments.monitoring.outcomes import Outcomes
from preheat.deployments.monitoring.points import points_of
from preheat.deployments.monitoring.series import SERIES, families
from preheat.engines.metrics import Counters
from preheat.errors import InputError, Refused
from preheat.nodes.activity import GpuUse, HostUse
from preheat.spec.metrics import Metrics
from preheat.state.load import Load
from preheat.state.status import Status
from tests.monitoring.prometheus import panels, promtool, rules
from tests.monitoring.test_load import sample
from tests.monitoring.test_views import UP, gateway, service
from tests.unit.state.scene import event, record, release, surveyed
from tests.unit.state.test_status import scene

OLD = release("old")
ODD_NAME = 'a "b"\\\n{c}'


def every_point():
    counters = dict.fromkeys(Counters.model_fields, 1) | {"ttft_buckets": {"0.5": 1, "+Inf": 1}}
    node = UP.model_copy(
        update={
            "host": HostUse(**dict.fromkeys(HostUse.model_fields, 1)),
            "gpus": (GpuUse(**dict.fromkeys(GpuUse.model_fields, 1)),),
        }
    )
    services = (service(service=ODD_NAME, load=Load(held=0, gpu_busy=0.5)),)
    found = Status(cluster="c", gateway=gateway(), services=services, nodes=(node,))
    history = (event(5, "deployed", OLD, downtime_s=3),)
    yield from points_of(found, {ODD_NAME: sample(0, **counters)})
    yield from Outcomes(0).points(surveyed(record(OLD, history=history)))


def exported_names():
    return {each.name for family in families(every_point()) for each in family.samples}


def test_every_series_is_exported_in_a_form_that_promtool_finds_no_fault_with():
    assert {point.series for point in every_point() if point.value is not None} == set(SERIES)
    page = generate_latest(SimpleNamespace(collect=lambda: families(every_point())))
    promtool("check", "metrics", stdin=page.decode())


def test_the_rules_the_dashboard_and_the_manual_name_only_what_is_exported():
    for name in ("alerts.yml", "dashboard.json"):
        assert set(re.findall(r"preheat_\w+", shipped(name))) <= exported_names(), name
    manual = (Path(__file__).parents[2] / "docs/monitoring.md").read_text()
    assert [name for name in SERIES if not re.search(rf"`{name}(_total)?[`{{]", manual)] == []
    assert [name for name in rules() if f"`{name}`" not in manual] == []


def test_every_expression_of_the_dashboard_parses(tmp_path):
    expressions = [each for listed in panels().values() for each in listed]
    records = [{"record": f"panel:{number}", "expr": each} for number, each in enumerate(expressions)]
    (tmp_path / "panels.yml").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": records}]}))
    promtool("check", "rules", tmp_path / "panels.yml")


def of(name, values, **labels):
    own = {} if name.startswith(("cluster", "gateway", "node", "gpu")) else {"service": "chat"}
    listed = ",".join(f'{key}="{value}"' for key, value in ({"cluster": "c"} | own | labels).items())
    return {
        "series": f"preheat_{name}{{{listed}}}",
        "values": f"{values}x90" if "+" in str(values) else f"{values}+0x90",
    }


def replicas(serving, wanted, state):
    counts = {"service_up": min(serving, 1), "replicas_serving": serving, "replicas_wanted": wanted}
    return [*(of(name, count) for name, count in counts.items()), of("service_state", 1, state=state)]


def node(up, drained, cluster_up=1):
    return [
        of("node_up", up, node="n1"),
        of("node_drained", drained, node="n1"),
        of("cluster_up", cluster_up),
    ]


def first_tokens(quick):
    name = "time_to_first_token_seconds_bucket"
    return [
        of(name, f"0+{count}", le=bound) for bound, count in (("1.0", quick), ("10.0", 100), ("+Inf", 100))
    ]


def decoding(seconds, tokens):
    return [of("decode_seconds_total", f"0+{seconds}"), of("decoded_tokens_total", f"0+{tokens}")]


FAILED_DEPLOY = [of("last_deploy_success", 0), of("last_deploy_timestamp_seconds", 0)]
# What is scraped, after how many minutes, and every alert that then fires.
CASES = [
    (
        [*replicas(2, 2, "serving"), *node(1, 0), of("gateway_up", 1), *first_tokens(99), *decoding(1, 50)],
        60,
        "",
    ),
    ([{"series": 'up{job="preheat"}', "values": "0+0x90"}], 6, "ExporterDown"),
    (node(0, 0, cluster_up=0), 10, "ClusterUnreachable"),
    (node(0, 0), 10, "NodeUnreachable"),
    (node(0, 1), 10, ""),
    (replicas(0, 1, "down"), 1, ""),
    (replicas(0, 1, "down"), 3, "ServiceDown"),
    (replicas(0, 1, "changing"), 30, ""),
    (replicas(0, 1, "changing"), 50, "ServiceNotBack"),
    ([*replicas(0, 0, "stopped"), of("gateway_up", 0)], 60, ""),
    (replicas(0, 0, "damaged"), 3, "RecordDamaged"),
    (replicas(1, 2, "degraded"), 11, "ReplicaDown"),
    (replicas(1, 2, "changing"), 11, ""),
    ([*replicas(1, 1, "serving"), of("gateway_up", 0)], 2, "GatewayDown"),
    (FAILED_DEPLOY, 1, "DeployFailed"),
    (FAILED_DEPLOY, 70, ""),
    ([of("outages_total", "0 0 1 1 2 2 3+0", cause="crashed")], 30, "ServiceCrashesOften"),
    ([of("outages_total", "0 0 1 1 2+0", cause="crashed")], 30, ""),
    ([of("requests_queued", 6, replica=number) for number in (1, 2)], 11, "RequestsQueue"),
    ([of("kv_cache_used_ratio", 0.99)], 11, "KvCacheFull"),
    (first_tokens(50), 20, "FirstTokenSlow"),
    (decoding(30, 60), 20, "TokensSlow"),
    (decoding(0, 0), 20, ""),
    ([of("gpu_temperature_celsius", 95, node="n1", gpu=0)], 11, "GpuHot"),
]


def test_each_rule_fires_for_its_fault_and_for_no_other(tmp_path):
    def case(series, minutes, fired):
        expected = [{"labels": f'{{alertname="Preheat{name}"}}', "value": 1} for name in fired.split()]
        firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
        check = {"expr": firing, "eval_time": f"{minutes}m", "exp_samples": expected}
        return {"interval": "1m", "input_series": series, "promql_expr_test": [check]}

    assert {f"Preheat{fired}" for *_, fired in CASES if fired} == set(rules())
    (tmp_path / "alerts.yml").write_text(shipped("alerts.yml"))
    cases = {"rule_files": ["alerts.yml"], "tests": [case(*each) for each in CASES]}
    (tmp_path / "cases.yml").write_text(yaml.safe_dump(cases))
    promtool("test", "rules", tmp_path / "cases.yml")


def counts(outcomes, found):
    return {(p.series, *list(p.labels.values())[1:]): p.value for p in outcomes.points(found) if p.value}


def test_deploys_are_counted_once_from_the_start_of_serve_and_the_count_outlasts_the_history():
    history = (
        event(5, "deployed", OLD),
        event(20, "deployed", OLD),
        event(30, "crashed", OLD),
        event(40, "rolled_back", OLD, action="deploy", downtime_s=7),
        event(50, "rolled_back", OLD),
        event(60, "failed", OLD, action="start"),
    )
    outcomes = Outcomes(since=10)
    counted = {("deploys", "deployed"): 1, ("deploys", "rolled_back"): 1, ("outages", "crashed"): 1}
    last = {("last_deploy_timestamp_seconds",): 40, ("last_deploy_downtime_seconds",): 7}
    for kept in (history, history, history[3:]):
        assert counts(outcomes, surveyed(record(OLD, history=kept))) == counted | last


def test_a_replica_is_no_service_of_its_own_and_a_first_deploy_that_failed_is_told():
    assert {point.labels["service"] for point in Outcomes(0).points(scene("up up failed"))} == {"svc"}
    assert counts(Outcomes(0), scene("failed"))["deploys", "failed"] == 1


def test_a_metrics_table_that_cannot_work_is_refused_with_the_cause():
    with pytest.raises(InputError, match=r"serve\.toml: metrics: there is no cluster"):
        Exporter(Metrics(), [], Path("serve.toml"), print)
    with pytest.raises(InputError, match=r"metrics: clusters: .*nowhere\.toml"):
        Exporter(Metrics(clusters=("nowhere.toml",)), [], Path("serve.toml"), print)
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(Refused, match="already in use") as raised,
    ):
        Exporter(Metrics(port=taken.getsockname()[1], clusters=("local",)), [], Path("serve.toml"), print)
    assert "[metrics]" in raised.value.hint
