import tomlkit

from tests import standin


def llama_recipe(folder, name, model, *args, **keys):
    """On one thread, as two tests share a small machine, and with gates that are short but whole."""
    table = {
        "engine": "llama.cpp",
        "model": model,
        "port": standin.free_port(),
        "args": ["--threads", "1", *args],
        "boot": {"attempts": 1, "backoff": 0},
        "warmup": {"rounds": 1, "prompt_lengths": [16], "concurrency": [1]},
        "quality": {"enabled": False},
        "benchmark": {"enabled": False},
    }
    path = folder / f"{name}.toml"
    path.write_text(tomlkit.dumps(table | keys))
    return path
