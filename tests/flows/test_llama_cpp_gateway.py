"""Two real models share a node behind one URL, and the makers' own clients call them."""

import anthropic
import numpy
import openai
import pytest

from tests.llama.models import chat_repo, embedder_repo, require_llama_cpp
from tests.llama.recipes import llama_recipe

QUESTION = {"messages": [{"role": "user", "content": "What is the capital of France?"}], "max_tokens": 16}
GREEDY = {"extra_body": {"temperature": 0}}
TEXTS = ["A cat sleeps on the sofa.", "The kitten naps on a couch.", "Interest rates rose again."]


@pytest.fixture
def site(new_site):
    require_llama_cpp()
    site = new_site(nodes=1, share_nodes=True, gpus_per_node=2)
    site.hub.publish("lab/chat", chat_repo())
    site.hub.publish("lab/embedder", embedder_repo())
    chat = llama_recipe(site.folder, "chat", "lab/chat:Q8_0", "--ctx-size", "1024", aliases=["claude-haiku"])
    embedder = llama_recipe(site.folder, "embedder", "lab/embedder", "--embeddings", gpu_memory_gb=1)
    for deploy in [site.run("deploy", recipe) for recipe in (chat, embedder)]:
        deploy.expect(0)
    return site


def test_a_chat_model_and_an_embedder_share_a_node_and_answer_both_clients_at_one_url(site):
    plans = [site.survey().state(name).current.plan for name in ("chat", "embedder")]
    assert [plan.nodes for plan in plans] == [("n1",), ("n1",)]

    with openai.OpenAI(base_url=f"{site.url}/v1", api_key=site.key, max_retries=0) as client:
        assert {model.id for model in client.models.list()} >= {"lab/chat", "lab/embedder", "claude-haiku"}
        whole = client.chat.completions.create(model="lab/chat", **QUESTION, **GREEDY)
        assert "France" in whole.choices[0].message.content
        stream = client.chat.completions.create(model="lab/chat", stream=True, **QUESTION, **GREEDY)
        pieces = [chunk.choices[0].delta.content or "" for chunk in stream if chunk.choices]
        assert len(pieces) > 4 and "France" in "".join(pieces)
        asked = {"input": QUESTION["messages"], "max_output_tokens": 16}
        assert "France" in client.responses.create(model="lab/chat", **asked, **GREEDY).output_text

        rows = client.embeddings.create(model="lab/embedder", input=TEXTS).data
        cat, kitten, rates = (numpy.array(row.embedding) for row in rows)
        assert cat @ kitten > cat @ rates + 0.3
        with pytest.raises(openai.NotFoundError):
            client.chat.completions.create(model="lab/other", **QUESTION)
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="wrong").models.list()

    with anthropic.Anthropic(base_url=site.url, api_key=site.key, max_retries=0) as client:
        message = client.messages.create(model="claude-haiku", **QUESTION, **GREEDY)
        assert "France" in message.content[0].text
        with client.messages.stream(model="lab/chat", **QUESTION, **GREEDY) as stream:
            pieces = list(stream.text_stream)
            assert len(pieces) > 4 and "France" in "".join(pieces)
            assert stream.get_final_message().usage.output_tokens > 4
        counted = client.messages.count_tokens(model="lab/chat", messages=QUESTION["messages"])
        assert counted.input_tokens > 6
