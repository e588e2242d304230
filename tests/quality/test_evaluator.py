"""What is asked of servers of every kind, and what is made of their replies."""

import json

import pytest

from preheat.bench.endpoint import Endpoint
from preheat.bench.records import Subject
from preheat.errors import GateFailed
from preheat.gates.warmup.gate import warm_up
from preheat.planning.planner import make_plan
from preheat.progress import unreported
from preheat.quality.evaluator import Evaluator
from preheat.quality.judge import judge
from preheat.quality.probes.suite import Traits, batches
from preheat.spec.quality import Case, Quality
from tests import standin
from tests.bench.replies import DONE, STREAM, delta, whole

PROSE = "The harbour was quiet that morning."
TIMER = {"type": "function", "function": {"name": "set_timer", "parameters": {"required": ["minutes"]}}}


@pytest.fixture
def evaluate(node):
    def run(url, task="generate", context=None, cases=(), tools=False, **table):
        endpoint = Endpoint(node, url, "lab/tiny", task=task, max_model_len=context)
        settings = Quality.model_validate({"time_limit": "1h", "rounds": 1} | table)
        own = [Case.model_validate(case) for case in cases]
        return Evaluator(endpoint, Subject(model="lab/tiny"), settings, unreported, own, tools).evaluate()

    return run


def saying(words=PROSE, finish="stop", **message):
    choice = {"text": words, "message": {"content": words, **message}, "finish_reason": finish}
    return [whole(200, {"choices": [choice]})]


def calling(name, arguments):
    call = {"index": 0, "function": {"name": name, "arguments": arguments}}
    return [STREAM, delta("tool_calls", tool_calls=[call]), DONE]


def breaches(evaluation, reference=None):
    return [(each.check, each.of) for each in judge([evaluation], reference, Quality()).breaches]


def marks(evaluation, ability):
    return [reply.right for reply in evaluation.replies.values() if reply.ability == ability]


def test_the_prompts_are_those_that_stored_references_were_asked():
    """A changed prompt is a new one, so every reference would lose its answer to it."""
    planned = batches(Traits(True, True, True, 1 << 20), Quality(), ()) + batches(
        Traits(False, False, False, 1 << 20), Quality(), ()
    )
    ids = {probe.id for batch in planned for probe in batch.probes}
    assert (len(ids), f"{sum(int(each, 16) for each in ids):x}") == (85, "2945bea45726bc")


@pytest.mark.parametrize(("context", "facts"), [(300, 0), (512, 3), (8191, 6), (100_000, 12)])
def test_long_prompts_go_as_far_as_the_context_and_a_reader_finds_every_fact(
    scripted, evaluate, context, facts
):
    def reader(_, body):
        document, _, question = str(body and body.get("messages")).rpartition("What is the code of the ")
        told = document.partition(f"The code of the {question.partition('?')[0]} is ")[2][:4]
        return saying(f"It is {told}." if told else PROSE)

    assert marks(evaluate(scripted(reader), context=context, rounds=3), "recall") == [True] * facts


def test_drift_in_log_probabilities_is_seen_though_the_text_is_the_same(serve, evaluate):
    url = serve().api.url
    reference = evaluate(url)
    assert (breaches(evaluate(url), reference), reference.warnings) == ([], ())
    standin.ask(url + "/standin/settings", {"drift": 0.1})
    assert breaches(evaluate(url), reference) == [("drift", "text"), ("drift", "chat"), ("drift", "long")]


@pytest.mark.parametrize("refused", ["logprobs", "temperature"])
def test_a_field_that_the_server_refuses_is_left_out(serve, evaluate, refused):
    url = serve(knobs={"refuses": refused}).api.url
    reference = evaluate(url)
    standin.ask(url + "/standin/settings", {"says": PROSE})

    verdict = judge([evaluate(url)], reference, Quality())

    assert (verdict.outcome, len(reference.replies)) == ("breached", 20)
    assert {each.by for each in verdict.drifts} == {"text" if refused == "logprobs" else "log-probabilities"}
    assert ("drift is taken from the text" in str(verdict.warnings)) == (refused == "logprobs")


def test_a_base_model_is_judged_on_prose_and_an_image_that_loses_its_template_is_caught(scripted, evaluate):
    def base(path, body):
        if "chat" in path:
            return [whole(400, {"error": "the tokenizer has no chat template"})]
        return saying("\n\n\n" if body and body["prompt"].endswith("A:") else PROSE)

    answers = evaluate(scripted(base), tools=True)

    assert (breaches(answers), marks(answers, "tools")) == ([], [])
    assert ("drift", "chat") in breaches(answers, evaluate(scripted(lambda *_: saying())))


def test_a_server_that_only_chats_is_asked_everything_by_chat(scripted, evaluate):
    answers = evaluate(scripted(lambda path, _: saying() if "chat" in path else [whole(404, {})]))
    assert [reply.text for reply in answers.replies.values()] == [PROSE] * 20


def test_prompts_that_are_turned_down_count_against_a_reference_that_answered_them(scripted, evaluate):
    def refusing(longest, why):
        url = scripted(lambda _, body: [whole(400, {"error": why})] if len(str(body)) > longest else saying())
        return evaluate(url)

    whole_context, short = refusing(10**6, ""), refusing(1000, "the prompt is too long")

    assert (breaches(short), breaches(whole_context, short)) == ([], [])
    assert breaches(short, whole_context) == [("drift", "long")]
    assert marks(short, "recall") == [None] * 3 and "slow" not in str(short.warnings)
    assert ("sanity", "short") in breaches(refusing(0, "no such model"))


@pytest.mark.parametrize(("context", "found"), [(4000, []), (1024, [("ability", "context")])])
def test_a_context_that_has_shrunk_by_much_is_a_loss(scripted, evaluate, context, found):
    url = scripted(lambda *_: saying())
    assert breaches(evaluate(url, context=context), evaluate(url, context=4096)) == found


def test_a_model_that_reasons_is_asked_for_drift_at_every_length_before_it_is_made_to_think():
    planned = batches(Traits(True, True, True, 1 << 20, reasons=True), Quality(), ())
    thinks = [batch.probes[0].ability in ("tools", "recall") for batch in planned]
    assert (thinks, sum(thinks)) == (sorted(thinks), 7)


def test_garbage_only_at_long_context_fails_with_no_reference(scripted, evaluate):
    url = scripted(lambda _, body: saying("!" * 24 if len(str(body)) > 4000 else PROSE))
    assert breaches(evaluate(url, context=4096, rounds=2)) == [("sanity", "2,048-token")]


@pytest.mark.parametrize(
    ("reply", "right", "found"),
    [
        (calling("set_timer", '{"minutes": 25}'), True, []),
        (calling("set_timer", '{"minutes": "25"}'), False, []),
        (calling("set_timer", '{"minutes": 25'), False, []),
        (calling("start_clock", '{"minutes": 25}'), False, []),
        (saying("I have no timer."), False, []),
        ([whole(500, {"error": "Failed to parse input"})], False, []),
        (saying("<tool_call>\n<function=set_timer>", finish="length"), False, []),
        (saying("<tool_call>\n<function=set_timer>\n</function>\n</tool_call>"), False, [("sanity", "tool")]),
    ],
)
def test_a_tool_call_is_right_if_it_fits_its_schema(scripted, evaluate, reply, right, found):
    answers = evaluate(scripted(lambda _, body: reply if body and "tools" in body else saying()), tools=True)
    assert (marks(answers, "tools"), breaches(answers)) == ([False, right], found)


def test_a_model_that_reasons_gets_room_to_and_is_judged_by_its_conclusion(scripted, evaluate):
    def reasoner(_, body):
        if body and body["max_tokens"] > 300:
            return saying("It is Rome.", reasoning="Not Milan.")
        return saying("", "length", reasoning="Let me see, it may be Milan")

    cases = [{"prompt": "Italy's capital?", "expect": city} for city in ("rome", "milan")]
    answers = evaluate(scripted(reasoner), cases=cases)
    assert (marks(answers, "cases"), breaches(answers)) == ([True, False], [])


@pytest.mark.parametrize(("tokens", "found"), [(PROSE.split(), []), ([""] * 6, ["short", "512-token"])])
def test_no_text_at_all_is_a_held_thought_or_padding_as_its_tokens_show(scripted, evaluate, tokens, found):
    logprobs = {"tokens": tokens, "top_logprobs": [{token: -0.1} for token in tokens]}
    choice = {"message": {"content": None}, "finish_reason": "length", "logprobs": logprobs}
    answers = evaluate(scripted(lambda *_: [whole(200, {"choices": [choice]})]))
    assert [of for _, of in breaches(answers)] == found


def test_out_of_time_it_asks_the_first_prompt_the_cases_and_the_floors_and_says_so(scripted, evaluate):
    url = scripted(
        lambda _, body: calling("set_timer", '{"minutes": 5}') if "tools" in str(body) else saying()
    )
    cases = [
        {"prompt": "Where?", "expect": ["HARBOUR", "quiet"]},
        {"messages": [{"role": "user", "content": "When?"}], "regex": "evening"},
        {"prompt": "Five minutes", "tools": [TIMER], "tool": "set_timer", "expect": "5"},
    ]

    answers = evaluate(url, cases=cases, time_limit=1e-6, floors={"tasks": 0.5})

    assert (marks(answers, "cases"), len(marks(answers, "tasks"))) == ([True, False, True], 8)
    assert len(answers.replies) == 12
    assert "the engine is slow, so 11 of 23 prompts did not fit" in answers.warnings[0]


def test_the_first_log_probabilities_are_asked_for_before_the_clock_starts(serve, evaluate):
    url = serve().api.url
    answers = evaluate(url, time_limit=1e-6)
    asked = [each["body"] for each in standin.ask(url + "/standin/requests")]
    assert ([body["max_tokens"] for body in asked if body["logprobs"]], len(answers.replies)) == ([1, 6], 1)


def test_a_server_that_drops_the_connection_fails_the_gate(scripted, evaluate):
    with pytest.raises(GateFailed, match="a request of the quality gate failed"):
        evaluate(scripted(lambda *_: []))


def test_an_embedder_is_compared_by_its_vectors(serve, evaluate):
    url = serve("--runner", "pooling").api.url
    reference = evaluate(url, "embed")
    assert breaches(evaluate(url, "embed"), reference) == []
    standin.ask(url + "/standin/settings", {"drift": 0.2})
    assert breaches(evaluate(url, "embed"), reference) == [("drift", "vectors")]
    standin.ask(url + "/standin/settings", {"fault": "garbage"})
    assert breaches(evaluate(url, "embed")) == [("sanity", "short")]


def test_a_reranker_is_compared_by_its_scores_and_rankings(scripted, evaluate):
    def ranker(sign):
        def script(_, body):
            places = range(len(body["documents"]) if body else 0)
            return [whole(200, {"results": [{"index": n, "relevance_score": sign * n} for n in places]})]

        return evaluate(scripted(script), "rerank")

    assert marks(ranker(1), "ranking") == [True] * 5
    assert breaches(ranker(-1), ranker(1)) == [("drift", "vectors"), ("ability", "ranking")]


def test_the_warmup_fails_what_operators_reported(samples, scripted, loaded, fleet, node):
    for garbage in json.loads((samples / "reports/answers.json").read_text())["garbage"].values():
        url = scripted(lambda *_, garbage=garbage: saying(garbage))
        with pytest.raises(GateFailed, match="the answer to 'What is the capital of France"):
            warm_up(node, make_plan(loaded(url), fleet.cluster), unreported, lambda: None)


def test_a_release_from_before_the_gate_is_not_failed_by_its_stricter_warmup(scripted, loaded, fleet, node):
    url = scripted(lambda *_: saying("Thд sкy iس blшe and the seق is grдen"))
    plan = make_plan(loaded(url, warmup={"rounds": 0}), fleet.cluster)
    assert warm_up(node, plan, unreported, lambda: None, strict=False).answer.startswith("Th")
    with pytest.raises(GateFailed, match="mixes scripts"):
        warm_up(node, plan, unreported, lambda: None)
