"""The secrets that a plan names."""

from preheat.planning.plan import Plan
from preheat.secrets import Secrets
from preheat.state.records import ServiceState


def secret_names(plan: Plan) -> list[str]:
    in_env = [name for rank in plan.ranks for name in rank.secret_env.values()]
    in_files = [file.secret for rank in plan.ranks for file in rank.files]
    return [name for name in dict.fromkeys([*in_env, *in_files, plan.api.key_secret]) if name]


def hide_secrets(state: ServiceState, secrets: Secrets) -> None:
    """Reading a secret is what makes it scrubbed from logs."""
    for name in (name for release in state.releases for name in secret_names(release.plan)):
        secrets.get(name)
