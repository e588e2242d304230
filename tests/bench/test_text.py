import hashlib
import json
import re
from collections import Counter

import pytest

from preheat.agent.load.prompts import Prompts
from preheat.agent.load.text_prompts import TextPrompts
from preheat.bench.dialect import Dialect
from preheat.bench.endpoint import CHAT, COMPLETIONS, EMBEDDINGS, RERANK, Endpoint
from preheat.bench.engine_tool import EngineTool
from preheat.bench.records import Subject
from preheat.bench.sweep import Sweep
from preheat.bench.text import corpus
from preheat.bench.traffic import Traffic
from preheat.planning.planner import make_plan
from preheat.progress import unreported
from preheat.spec.gates import Benchmark
from tests.bench.replies import whole
from tests.llama import models
from tests.llama.server import llama_server

SHAPE = {"seed": 0, "input_len": 128, "output_len": 32, "prefix_len": 0, "range_ratio": 1.0}
TOKENIZERS = {
    "words": lambda text: len(text.split()),
    "pieces": lambda text: len(re.findall(r"\w{1,4}|\S", text)),
    "bytes": lambda text: len(text.encode()),
}


def texts(count, salt="", **shape):
    rates = {"task": 1, "prose": 1, "code": 1}
    dialect = Dialect(model="m", path=COMPLETIONS, prompts="text", rates=rates, overhead=12)
    prompts = TextPrompts(dialect.model_dump(), SHAPE | shape, salt, corpus())
    return [json.loads(prompts.body(number))["prompt"] for number in range(count)]


@pytest.fixture
def measure(node):
    def run(url, task="generate", engine_tool=None, context=None, **table):
        settings = Benchmark.model_validate({"dataset": "text", "concurrency": 1, "output_len": 4} | table)
        endpoint = Endpoint(node, url, "m", task=task, max_model_len=context)
        return Sweep(endpoint, Subject(model="m"), settings, Traffic, unreported, engine_tool).measure()

    return run


@pytest.fixture
def server(scripted):
    """Counts tokens as it is told to, and keeps each request's path, body and tokens."""

    def start(tokenizer="pieces", chat=True, usage="prompt_tokens"):
        seen = []

        def script(path, body):
            if body is None or (path == CHAT and not chat):
                return [whole(400, {"error": "there is no chat template"})]
            parts = [body.get(key, "") for key in ("prompt", "input", "query")] + body.get("documents", [])
            parts += [message["content"] for message in body.get("messages", ())]
            tokens = TOKENIZERS[tokenizer]("".join(parts)) + (25 if path == CHAT else 2)
            seen.append((path, body, tokens))
            counts = {usage: tokens, "completion_tokens": body.get("max_tokens")}
            return [whole(200, {"usage": counts} if usage else {})]

        return scripted(script), seen

    return start


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
@pytest.mark.parametrize(("input_len", "prefix_len"), [(256, 0), (4000, 0), (256, 2000)])
def test_prompts_have_the_asked_length_on_any_tokenizer(server, measure, tokenizer, input_len, prefix_len):
    url, _ = server(tokenizer)
    point = measure(url, input_len=input_len, prefix_len=prefix_len).points[0]
    assert point.input_tokens / 8 == pytest.approx(input_len + prefix_len, rel=0.05)


@pytest.mark.parametrize(
    ("task", "behaviour", "path"),
    [
        ("generate", {}, CHAT),
        ("generate", {"chat": False}, COMPLETIONS),
        ("embed", {}, EMBEDDINGS),
        ("rerank", {}, RERANK),
        ("rerank", {"usage": "total_tokens"}, RERANK),
    ],
)
def test_each_kind_of_model_gets_text_on_its_own_route(server, measure, task, behaviour, path):
    url, seen = server(**behaviour)
    assert measure(url, task, input_len=200).completed == 8
    assert {one for one, _, _ in seen} == {path}
    assert sum(tokens for _, _, tokens in seen[-8:]) / 8 == pytest.approx(200, rel=0.05)
    assert not any("ignore_eos" in body for _, body, _ in seen)


def test_a_workload_that_fills_the_context_stays_within_it(server, measure):
    url, seen = server()
    measure(url, context=512, input_len=412, output_len=100, requests=40)
    assert 350 < max(tokens for _, _, tokens in seen) <= 412


def test_a_prompt_too_short_for_its_question_keeps_it_and_says_so(server, measure):
    url, seen = server()
    assert "prompts averaged" in "".join(measure(url, input_len=8).warnings)
    assert seen[-1][1]["messages"][0]["content"].endswith("in at least 300 words.")


def test_a_server_that_counts_no_tokens_is_measured_with_a_warning(server, measure):
    found = measure(server(usage=None)[0])
    assert found.completed == 8
    assert "prompt lengths are guesses" in found.warnings[-1]


def test_text_is_sent_by_preheats_generator_when_the_engines_tool_was_asked_for(
    server, loaded, fleet, measure
):
    plan = make_plan(loaded("http://127.0.0.1:8000"), fleet.cluster)
    found = measure(
        server()[0],
        tool="engine",
        engine_tool=EngineTool(Endpoint.of(fleet.node("n1"), plan), plan.ranks[0], None),
    )
    assert (found.completed, found.settings.tool) == (8, "preheat")
    assert "cannot send the text dataset" in found.warnings[0]


def test_a_new_run_changes_only_the_first_line_and_a_new_seed_changes_the_rest():
    def parts(**keys):
        return zip(*(text.split("\n", 1) for text in texts(8, **keys)), strict=True)

    (heads, bodies), (new_heads, new_bodies), (_, reseeded) = parts(), parts(salt="x"), parts(seed=1)
    assert bodies == new_bodies
    assert (len({*heads, *new_heads}), len({*bodies, *reseeded})) == (16, 16)


def test_requests_share_their_prefix_and_nothing_after_it():
    prefixes, own = zip(*(text.rsplit("Note ", 1) for text in texts(8, prefix_len=500)), strict=True)
    assert (len(set(prefixes)), len({text[:8] for text in own})) == (1, 8)


def test_a_range_ratio_draws_lengths_up_to_the_stated_one():
    full = [len(text) for text in texts(40, input_len=1000)]
    shares = [
        len(text) / most for text, most in zip(texts(40, input_len=1000, range_ratio=0.5), full, strict=True)
    ]
    assert 0.4 < min(shares) < 0.6 and 0.9 < max(shares) < 1.1


@pytest.mark.parametrize("number", [0, 2], ids=["prose", "code"])
def test_a_long_prompt_seldom_repeats_itself(number):
    words = texts(3, input_len=32_000)[number].split()
    runs = Counter(tuple(words[start : start + 12]) for start in range(len(words)))
    assert len(runs) > 0.97 * len(words)


def test_every_slot_of_the_corpus_is_filled():
    assert not re.findall(r"<\w+>|\w\|\w", "".join(texts(96, input_len=2000)))


def test_the_prompts_of_stored_results_never_change():
    def digest(bodies):
        return hashlib.sha256(b"".join(bodies)).hexdigest()[:12]

    shape = SHAPE | {"prefix_len": 20, "range_ratio": 0.8}
    dialects = [
        Dialect(model="m", path=COMPLETIONS, prompts="ids", ignore_eos=True),
        *(Dialect(model="m", path=path, overhead=5) for path in (CHAT, EMBEDDINGS, RERANK)),
    ]
    random = (Prompts(one.model_dump(), shape, "").body(number) for one in dialects for number in range(8))
    assert digest(random) == "2cf27a6aaf72"
    assert digest(map(str.encode, texts(96, input_len=400, prefix_len=100))) == "0d5d33a3e1f2"


@pytest.mark.parametrize(
    ("repo", "task", "flags"),
    [
        (models.chat_repo, "generate", ["--ctx-size", "1024"]),
        (models.embedder_repo, "embed", ["--embeddings"]),
        (models.reranker_repo, "rerank", ["--reranking"]),
    ],
)
def test_real_llama_cpp_counts_about_the_asked_length(measure, tmp_path, repo, task, flags):
    models.require_llama_cpp()
    with llama_server(repo()["model-F16.gguf"], *flags, log=tmp_path / "log") as url:
        point = measure(url, task, input_len=160, output_len=1, requests=4).points[0]
    assert point.input_tokens / 4 == pytest.approx(160, rel=0.05)
