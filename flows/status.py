"""Say what serves on a cluster."""

from datetime import UTC, datetime

from preheat.server.attach import current_server
from preheat.state.status import Status, cluster_status
from preheat.tasks.defining import service_flow
from preheat.tasks.in_time import publish_markdown
from preheat.tasks.reporting.overview import overview_of, refresh_overview
from preheat.tasks.run import open_run


@service_flow("status")
def status(cluster: str, credentials: str | None = None) -> Status:
    """Show each service's health, nodes, GPUs, image, release and URL, in the run's summary. Changes nothing.

    Args:
        cluster: A cluster block, a cluster file, or `local`.
        credentials: A credentials block. Default: the one named like the cluster, if any.
    """
    with open_run(cluster, credentials) as run:
        server = current_server()
        found = refresh_overview(server, run.fleet)[0] if server else cluster_status(run.fleet)
        page = run.fleet.secrets.scrub(overview_of(found, datetime.now(UTC)))
        publish_markdown("summary", "What served when this run looked", page)
        return found
