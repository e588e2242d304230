"""How the demo reports. `tests/flows/test_demo.py` runs it for real, where MLX is installed."""

from preheat.cli.demo import _with_real_name
from preheat.rollout.outcome import Outcome


def test_the_demo_says_which_model_answered():
    outcome = Outcome(outcome="deployed", service="demo", model="default_model")
    assert _with_real_name(outcome).model == "HuggingFaceTB/SmolLM2-135M-Instruct (as default_model)"
