from tests.bench.conftest import fleet, loaded, node, scripted, serve  # noqa: F401
