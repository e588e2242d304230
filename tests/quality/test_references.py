"""Which earlier release each of the two gates holds a new one to."""

import pytest

from preheat.bench.gate import judge
from preheat.gates.benchmark.gate import first_of_its_line
from preheat.gates.benchmark.subject import lineage_of
from preheat.gates.quality.references import References
from preheat.planning.pins import ModelPin, Pins
from preheat.planning.planner import make_plan
from preheat.progress import unreported
from preheat.state.ledger import archive, write_document
from preheat.state.records import Release, ServiceState
from tests import standin
from tests.bench.results import result

OTHER = {"args": ["--max-num-seqs", "4"]}
THIRD = {"args": ["--max-num-seqs", "8"]}


@pytest.fixture(scope="module")
def url():
    with standin.running(model="lab/tiny") as url:
        yield url


@pytest.fixture
def release(fleet, loaded, url, request):
    def make(commit="1" * 40, **keys):
        recipe = loaded(url, **{"quality": {"rounds": 1, "time_limit": "1h"}} | keys)
        pins = Pins(models=(ModelPin(repo="lab/tiny", commit=commit),))
        plan = make_plan(recipe, fleet.cluster, service=request.node.name, pins=pins)
        return Release.of(plan, pins, recipe)

    return make


@pytest.fixture
def deploys(fleet, node, release, url, request):
    """Each step is a drift, a recipe's keys and whether it is accepted. Gives each outcome and reference."""
    references = References(fleet, [node], request.node.name, unreported)

    def run(*steps):
        state, ids, found = ServiceState(service=request.node.name), [], []
        for step in steps:
            if step == "rollback":
                state = state.changed(current=state.previous, previous=state.current)
                continue
            drift, keys, how = (*step, None)[:3]
            standin.ask(url + "/standin/settings", {"drift": drift})
            new = release(**keys)
            new = new.model_copy(update={"reference": references.for_new(new, state)})
            verdict = references.judge(new, accepting=how in ("accept", "accept, but slow")).verdict
            ids.append(new.id)
            found.append((verdict.outcome, verdict.compared_with and ids.index(verdict.compared_with)))
            if not verdict.breaches and how != "accept, but slow":
                archive([node], new)
                state = state.changed(current=new, previous=state.current)
        return found[1:]

    return run


@pytest.mark.parametrize(
    ("steps", "found"),
    [
        pytest.param([(0.015, {}), (0.03, {})], [("passed", 0), ("breached", 0)], id="losses-add-up"),
        pytest.param([(0.3, OTHER), (0.3, OTHER)], [("reference", 0), ("passed", 1)], id="other-flags"),
        pytest.param([(0.3, {"commit": "2" * 40})], [("reference", 0)], id="other-weights"),
        pytest.param([(0.3, {}, "accept"), (0.3, {})], [("reference", 0), ("passed", 1)], id="accepted"),
        pytest.param(
            [(0.3, {}, "accept, but slow"), (0, {})], [("reference", 0), ("passed", 0)], id="never-served"
        ),
        pytest.param(
            [(0.3, {}, "accept"), "rollback", (0, {}), (0.3, {})],
            [("reference", 0), ("passed", 0), ("breached", 0)],
            id="rolled-back-from",
        ),
        pytest.param(
            [(0.3, OTHER), (0.3, THIRD), (0.3, {})],
            [("reference", 0), ("reference", 1), ("breached", 0)],
            id="a-recipe-taken-up-again",
        ),
    ],
)
def test_the_reference_is_the_first_release_that_served_with_these_weights_and_recipe(deploys, steps, found):
    assert deploys((0, {}), *steps) == found


@pytest.mark.parametrize(
    ("keys", "same"),
    [
        ({"docker_image": "engine:2"}, True),
        ({"port": 9001, "replicas": 2, "aliases": ["chat"], "name": "Chat"}, True),
        ({"quality": {"max_drift": 0.5}, "benchmark": {"enabled": False}, "boot": {"attempts": 1}}, True),
        (OTHER, False),
        ({"env": {"VLLM_ATTENTION_BACKEND": "TRITON"}}, False),
        ({"commit": "2" * 40}, False),
    ],
)
def test_a_lineage_outlasts_what_should_not_change_an_answer(release, keys, same):
    assert (lineage_of(release(**keys)) == lineage_of(release())) == same


def test_a_reference_gains_the_prompts_that_it_lacked_and_a_torn_one_is_none(fleet, node, release):
    hurried = release(quality={"time_limit": 1e-6})
    references = References(fleet, [node], hurried.plan.service, unreported)
    write_document([node], hurried.plan.service, f"quality/{hurried.id}/reference.json", '{"format": 1, "re')
    assert references.lacks_answers(hurried)

    assert references.judge(hurried).prompts == 1
    later = release().model_copy(update={"reference": hurried.id})
    assert references.judge(later).verdict.compared_with == hurried.id
    assert (len(references.of(later).replies), references.of(later).subject.release) == (20, hurried.id)


@pytest.mark.parametrize(
    ("steps", "outcomes"),
    [
        pytest.param([(1.1, {}), (1.2, {})], ["passed", "breached"], id="losses-add-up"),
        pytest.param([(0.5, {}), (1, {})], ["passed", "breached"], id="a-gain-is-kept"),
        pytest.param(
            [(1.1, OTHER), (1.2, OTHER), (1.35, OTHER)], ["passed", "passed", "breached"], id="flags"
        ),
        pytest.param([(1.1, OTHER), (1.2, {})], ["passed", "breached"], id="taken-up-again"),
        pytest.param([(2, {}, "no bench"), (2.1, {})], [None, "passed"], id="accepted-without-the-gate"),
    ],
)
def test_the_benchmark_remembers_the_first_release_as_well_as_the_last(release, steps, outcomes):
    earlier, previous, baseline = [], None, None
    for slowness, keys, *by_hand in [(1, {}), *steps]:
        new = release(**keys)
        subject = {"release": new.id, "lineage": lineage_of(new)}
        measured = result(0.1 * slowness, 0.02 * slowness, subject=subject)
        verdict = judge([measured], baseline, first_of_its_line(measured, earlier, previous, baseline))
        earlier.append(measured if by_hand else measured.model_copy(update={"verdict": verdict}))
        if by_hand or not verdict.breaches:
            previous, baseline = new, earlier[-1]
    assert [each.verdict and each.verdict.outcome for each in earlier[1:]] == outcomes
