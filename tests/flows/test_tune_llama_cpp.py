"""`preheat tune` on the real llama.cpp."""

from tests import standin
from tests.llama.models import chat_repo, require_llama_cpp
from tests.llama.recipes import llama_recipe

PREFIX = 384


def test_the_prompt_cache_is_found_to_be_a_gain_and_the_winning_recipe_deploys(new_site):
    """With the cache a request computes 2 of its 386 tokens, so no load on the machine hides the gain."""
    require_llama_cpp()
    site = new_site(nodes=1, gateway=None)
    site.hub.publish("lab/chat", chat_repo())
    workload = {"concurrency": 1, "prefix_len": PREFIX, "input_len": 2, "output_len": 1, "requests": 2}
    keys = {"host": "127.0.0.1", "port": site.port, "warmup": {"rounds": 0}, "tune": {"workload": workload}}
    keys["quality"] = {"rounds": 1, "longest_prompt": 256, "time_limit": 5}
    flags = ("--ctx-size=1024", "--parallel=1", "--no-cache-prompt")
    recipe = llama_recipe(site.folder, "svc", "lab/chat:Q8_0", *flags, **keys)

    site.run("tune", recipe, "--try", "ctx-sise=512,1024").expect(2, "invalid argument: --ctx-sise")
    found = site.run("tune", recipe, "--try", "cache-prompt=true,false").expect(0).json
    assert (found["verdict"], found["best"]) == ("improved", {"cache-prompt": "true"})
    assert found["trials"][1]["quality"].startswith("passed")

    site.run("deploy", found["recipe"]).expect(0)
    asked = {"prompt": "Once upon a time there was", "max_tokens": 1}
    first, again = (standin.ask(f"{site.url}/completion", asked)["timings"] for _ in range(2))
    assert again["prompt_n"] < first["prompt_n"]
