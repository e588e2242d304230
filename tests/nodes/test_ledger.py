import json
from pathlib import Path

import pytest

from preheat.errors import Refused
from preheat.state.records import ServiceState
from preheat.state.survey import survey

# As format 1 wrote it. Users' nodes hold such files, so this one never changes.
FORMAT_1 = Path(__file__).with_name("state-format-1.json")


def put(folder, node, text):
    path = folder / node / "data" / "services" / "svc" / "state.json"
    path.parent.mkdir(parents=True)
    path.write_text(text)


def holds(outer, inner):
    if isinstance(inner, dict):
        return all(key in outer and holds(outer[key], value) for key, value in inner.items())
    if isinstance(inner, list):
        return len(outer) == len(inner) and all(map(holds, outer, inner))
    return outer == inner


def test_a_format_1_record_opens_whole():
    stored = json.loads(FORMAT_1.read_text())
    state = ServiceState.model_validate(stored)

    assert state.current.plan.ranks[1].args
    assert state.previous.image_digest != state.current.image_digest
    assert holds(state.model_dump(mode="json"), stored)


def test_keys_from_a_later_release_survive_a_rewrite():
    stored = json.loads(FORMAT_1.read_text())
    stored["later"] = stored["current"]["plan"]["boot"]["later"] = 1
    assert holds(ServiceState.model_validate(stored).changed().model_dump(mode="json"), stored)


def test_the_node_with_the_most_writes_is_believed(controller, tmp_path):
    put(tmp_path, "n1", ServiceState(service="svc", seq=3, desired="running").model_dump_json())
    put(tmp_path, "n2", ServiceState(service="svc", seq=4).model_dump_json())
    assert survey(controller()).state("svc").desired == "stopped"


def test_one_good_copy_is_enough(controller, tmp_path):
    put(tmp_path, "n1", '{"format": 1, "serv')
    put(tmp_path, "n2", ServiceState(service="svc", seq=4).model_dump_json())
    assert survey(controller()).state("svc").seq == 4


@pytest.mark.parametrize(("text", "said"), [("", "is damaged"), ('{"format": 2}', "has format 2")])
def test_a_record_that_cannot_be_read_is_named_and_never_guessed_at(controller, tmp_path, text, said):
    put(tmp_path, "n1", text)
    with pytest.raises(Refused, match=f"n1: .*state.json {said}"):
        survey(controller()).known("svc")
