"""The secrets that a plan names."""

from preheat.planning.plan import Plan
from preheat.secrets import Secrets
from preheat.state.records import Release, ServiceState


def secret_names(plan: Plan) -> list[str]:
    in_env = [name for rank in plan.ranks for name in rank.secret_env.values()]
    in_files = [file.secret for rank in plan.ranks for file in rank.files]
    return [name for name in dict.fromkeys([*in_env, *in_files, plan.api.key_secret]) if name]


def secret_of(plan: Plan, name: str, secrets: Secrets, block: str | None = None) -> str:
    is_key = name == plan.api.key_secret and plan.api.key_hash
    return (
        secrets.api_key(name, plan.api.key_hash) if is_key else secrets.require(name, block)
    ).get_secret_value()


def require_secrets(release: Release, secrets: Secrets) -> None:
    for name in secret_names(release.plan):
        secret_of(release.plan, name, secrets, release.credentials)


def hide_secrets(state: ServiceState, secrets: Secrets) -> None:
    """Reading a secret is what makes it scrubbed from logs."""
    for release in state.releases:
        for name in secret_names(release.plan):
            secrets.get(name, release.credentials)
