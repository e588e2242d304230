from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from prefect.events import emit_event

from preheat.blocks.lookup import find_cluster
from preheat.cli.cluster_save import save
from preheat.errors import InputError, PreheatError
from preheat.flows.supervise import supervise
from preheat.flows.watch import watch
from preheat.planning.names import event_resource
from preheat.tasks.unreadable import announce_unreadable
from tests.flows import test_blocks
from tests.lab.harness.system import wait_until

name, file = test_blocks.name, test_blocks.file


def alerts(server, name):
    """Events are sent in order, so those before a mark have arrived once it has."""
    resource = event_resource(name)
    mark = emit_event("test.mark", resource={"prefect.resource.id": resource})

    def arrived():
        now = datetime.now(UTC)
        occurred = {"since": (now - timedelta(hours=1)).isoformat(), "until": now.isoformat()}
        wanted = {"resource": {"id": [resource]}, "occurred": occurred, "order": "ASC"}
        events = server.request("POST", "/events/filter", {"filter": wanted})["events"]
        return events if str(mark.id) in [event["id"] for event in events] else None

    return [event["payload"] for event in wait_until(arrived) if event["event"] == "preheat.failed"]


def spoil(server, name, host):
    test_blocks.edit_as_the_ui_does(server, name, {"nodes": [{"host": "n1.invalid"}, {"host": host}]})


def test_runs_that_race_announce_each_bad_save_once(prefect_server, name, file):
    save(str(file))
    for host in ("ops@n2", "n2:22"):
        spoil(prefect_server, name, host)
        with pytest.raises(InputError) as raised:
            find_cluster(name)
        with ThreadPoolExecutor() as pool:
            list(pool.map(announce_unreadable, [raised.value] * 4))
    announce_unreadable(InputError("something else"))
    first, second = alerts(prefect_server, name)
    assert "'ops@n2'" in first["message"] and "'n2:22'" in second["message"]
    assert (
        len(prefect_server.request("POST", "/variables/filter", {"variables": {"name": {"like_": name}}}))
        == 1
    )


def test_rounds_on_an_unreadable_block_fail_by_its_field_and_send_one_alert(prefect_server, name, file):
    save(str(file))
    spoil(prefect_server, name, "ops@n2")
    for flow in (supervise, watch):
        with pytest.raises(PreheatError, match=f"the cluster block {name}: Node 2 > Host: 'ops@n2' should"):
            flow("chat", name)
    [alert] = alerts(prefect_server, name)
    assert "Node 2 > Host" in alert["message"]
    assert alert["hint"].endswith("/edit") and "/runs/flow-run/" in alert["run_url"]
