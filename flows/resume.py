"""Let a drained node take services again."""

from preheat.progress import Progress
from preheat.rollout.outcome import Outcome
from preheat.tasks.defining import service_flow
from preheat.tasks.nodes import mark, tidy_node
from preheat.tasks.run import open_run


@service_flow("resume")
def resume(node: str, cluster: str, credentials: str | None = None) -> Outcome:
    """Let a drained node take services again. Those that were moved off it stay where they are.

    Args:
        node: The node's name in the cluster.
        cluster: A cluster block, a cluster file, or `local`.
        credentials: A credentials block. Default: the one named like the cluster, if any.
    """
    with open_run(cluster, credentials, "") as run:
        before = mark(run, node, False)
        if trouble := before.trouble_with(node):
            said = f"{node} does not answer, so nothing goes to it until it does: {trouble.message}"
            run.reporter("mark")(Progress(said, warning=True))
        tidy_node(run, before, node)
        was = "takes services again" if node in before.drained else "was not drained"
        return run.conclude("resumed", message=f"{node} {was}")
