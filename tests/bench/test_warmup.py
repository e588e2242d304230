import threading

import pytest

from preheat.errors import GateFailed, Interrupted, TransientFault
from preheat.gates.warmup.gate import warm_up
from preheat.nodes.fleet import in_background
from preheat.planning.planner import make_plan
from preheat.progress import unreported
from preheat.state.probe import probe, requests_in_flight
from tests import standin
from tests.bench.replies import DONE, STREAM, delta, text, whole

TOOLS = ("--enable-auto-tool-choice", "--tool-call-parser", "hermes")
NO_SHAPES = {"rounds": 0}


@pytest.fixture
def warm(node):
    return lambda plan, first=lambda: None: warm_up(node, plan, unreported, first)


def sent(plan):
    return [request["body"] for request in standin.ask(plan.api.url + "/standin/requests")]


def until_running(plan, count):
    while standin.describe(plan.api.url)["running"] != count:
        threading.Event().wait(0.02)


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_every_shape_is_warmed_within_the_context_after_one_tiny_request(serve, warm, engine):
    context = "--max-model-len" if engine == "vllm" else "--context-length"
    plan, seen_first = serve(context, "300", engine=engine, warmup={"expect": "paris"}), []
    result = warm(plan, lambda: seen_first.append(len(sent(plan))))
    assert seen_first == [1]
    assert (result.answer, len(result.shapes)) == ("The capital of France is Paris.", 6)
    assert {16, 256, 284} < {len(body.get("prompt", "")) for body in sent(plan)}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("first-request", "the first request failed: HTTP 500: EngineCore encountered an issue"),
        ("garbage", "is one token repeated: '! ! !"),
        ("empty", "is empty"),
        ("wrong-answer", "lacks 'Paris': 'The capital of France is Lyon.'"),
    ],
)
@pytest.mark.parametrize("no_chat_template", [0, 1])
def test_a_broken_engine_fails_for_good(serve, warm, fault, message, no_chat_template):
    expect = {"expect": "Paris"} if fault == "wrong-answer" else {}
    with pytest.raises(GateFailed, match=message) as failure:
        warm(serve(knobs={"fault": fault, "no_chat_template": no_chat_template}, warmup=expect))
    assert (failure.type, failure.value.node) == (GateFailed, "n1")


def test_a_request_that_hangs_is_transient(serve, warm, node):
    plan = serve(knobs={"fault": "request-hang"}, warmup={"request_timeout": 0.2})
    with pytest.raises(TransientFault, match=r"no answer in 0\.2 s"):
        warm(plan)
    assert probe(node, plan, 0.1).timed_out


def test_a_request_that_fails_under_concurrency_fails_the_gate(serve, warm):
    with pytest.raises(GateFailed, match=r"of 8 requests at concurrency 8.*dropped this request"):
        warm(serve(knobs={"fail_every": 8}, warmup={"concurrency": [8]}))


def test_stopping_the_run_ends_a_warmup_that_hangs(serve, warm, node):
    plan = serve(knobs={"fault": "request-hang"})
    warming = in_background(lambda: warm(plan))
    until_running(plan, 1)
    node.stopping.set()
    try:
        assert isinstance(warming.exception(60), Interrupted)
    finally:
        node.stopping.clear()


def test_a_slow_engine_is_spared_the_large_shapes(serve, warm):
    result = warm(serve(knobs={"ttft_ms": 100}, warmup={"time_limit": 1}))
    assert result.shapes == ("concurrency 1, 16 in, 8 out",)


def test_a_base_model_that_meets_a_question_with_blank_lines_passes_on_prose(fleet, scripted, loaded, warm):
    def base_model(path, body):
        if "chat" in path or not body:
            return [whole(400, {"error": {"message": "you must provide a chat template"}})]
        return [STREAM, text("\n" * 24 if "France" in body["prompt"] else " river", "length"), DONE]

    result = warm(make_plan(loaded(scripted(base_model), warmup=NO_SHAPES), fleet.cluster))
    assert (result.question[:16], result.answer) == ("Once upon a time", "river")


@pytest.mark.parametrize(
    ("thought", "answer"),
    [({"reasoning": "Is it Paris?"}, "Lyon"), ({"content": "<think>Is it Paris?"}, "</think>Lyon")],
)
def test_a_reasoning_model_gets_room_and_is_judged_by_its_conclusion(
    fleet, scripted, loaded, warm, thought, answer
):
    def reasoner(_, body):
        ending = delta("stop", content=answer) if body and body["max_tokens"] > 100 else delta("length")
        return [STREAM, delta(**thought), ending, DONE]

    url = scripted(reasoner)
    assert warm(make_plan(loaded(url, warmup=NO_SHAPES), fleet.cluster)).answer == "Lyon"
    with pytest.raises(GateFailed, match="lacks 'Paris'"):
        warm(make_plan(loaded(url, warmup={"expect": "Paris"}), fleet.cluster))


def test_tools_and_images_are_tried_when_the_flags_allow_them(serve, warm):
    plan = serve(*TOOLS, "--limit-mm-per-prompt", '{"image": 1}', warmup=NO_SHAPES)
    assert warm(plan).warnings == ()
    *_, with_tool, with_image = sent(plan)
    assert with_tool["tools"][0]["function"]["name"] == "get_weather"
    assert with_image["messages"][0]["content"][0]["image_url"]["url"].startswith("data:image/png")


def test_a_missing_tool_call_warns_unless_the_recipe_insists(serve, warm):
    knobs = {"fault": "no-tool-call"}
    assert "no valid tool call" in warm(serve(*TOOLS, knobs=knobs, warmup=NO_SHAPES)).warnings[0]
    with pytest.raises(GateFailed, match="no valid tool call"):
        warm(serve(*TOOLS, knobs=knobs, warmup={"tools": True}))


def test_a_refused_image_fails_a_recipe_that_insists(serve, warm):
    with pytest.raises(GateFailed, match="At most 0 image"):
        warm(serve("--limit-mm-per-prompt", '{"image": 0}', warmup={"images": True}))


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
@pytest.mark.parametrize(
    ("model", "answer"),
    [("lab/embedder", "an embedding of 64 dimensions"), ("lab/reranker", "The capital of France is Paris.")],
)
def test_pooling_models_are_checked_on_their_own_routes(serve, warm, node, engine, model, answer):
    flags = ("--runner", "pooling") if engine == "vllm" else ("--is-embedding",)
    plan = serve(*flags, engine=engine, model=model, warmup={"prompt_lengths": [16]})
    assert warm(plan).answer == answer
    assert probe(node, plan, 60).ok


def test_embeddings_of_zeros_fail(serve, warm):
    with pytest.raises(GateFailed, match="all zero"):
        warm(serve("--runner", "pooling", knobs={"fault": "garbage"}))


def test_the_api_key_is_sent_and_a_wrong_one_is_named(serve, warm, monkeypatch):
    plan = serve("--api-key", "marker-key", api_key=True, warmup={"prompt_lengths": [16]})
    monkeypatch.setenv("PREHEAT_API_KEY", "marker-key")
    assert warm(plan).rounds >= 4
    monkeypatch.setenv("PREHEAT_API_KEY", "another-key")
    with pytest.raises(GateFailed, match="HTTP 401") as failure:
        warm(plan)
    assert "PREHEAT_API_KEY" in failure.value.hint


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_requests_in_flight_are_counted(serve, fleet, node, engine):
    plan = serve(engine=engine, knobs={"fault": "request-hang"})
    assert requests_in_flight(fleet, plan) == 0
    in_background(lambda: probe(node, plan, 60))
    until_running(plan, 1)
    assert requests_in_flight(fleet, plan) == 1
