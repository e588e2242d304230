import pytest

from preheat.cli.running import report_outcome
from preheat.rollout.outcome import Outcome
from tests.flows.site import local_cluster

WARMUP = {"question": "Hello", "answer": "Hi", "ttft_s": 0.25}


@pytest.mark.parametrize(
    ("gateway", "fields", "ending"),
    [
        (False, {"downtime_s": 90}, "downtime 1 min 30 s connect"),
        (True, {"downtime_s": 30}, "30.0 s; new requests wait, for up to the gateway's hold of 1 min"),
        (True, {"downtime_s": 90}, "longer than the gateway's hold of 1 min, after which a request gets 503"),
        (True, {"downtime_s": 0, "overlapped": True}, "downtime none"),
        (True, {"replicas": 1, "replicas_before": 2}, "from 2 to 1: replica 2 is stopped"),
        (True, {"warmup": WARMUP}, "Hi (first token in 0.25 s)"),
        (True, {"warmup": WARMUP | {"task": "embed"}}, "Hi (in 0.25 s)"),
    ],
)
def test_a_runs_summary_says_what_clients_met(tmp_path, capsys, gateway, fields, ending):
    cluster = local_cluster(tmp_path, **({"gateway": {"hold": 60}} if gateway else {}))
    outcome = Outcome(outcome="rolled_back", service="svc", endpoint="http://127.0.0.1:4000", **fields)
    assert report_outcome(outcome, str(cluster), json=False) == 0
    assert ending in " ".join(capsys.readouterr().out.split())
