"""How hard a service works, from its engine's own metrics."""

from preheat.state.load.figures import Load, load_between, load_of
from preheat.state.load.sampling import Sample, sample_engine

__all__ = ["Load", "Sample", "load_between", "load_of", "sample_engine"]
