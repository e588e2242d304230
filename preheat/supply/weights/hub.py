"""Asking the Hugging Face Hub what a revision holds. Its library is slow to import, so it loads late."""

from __future__ import annotations

import os
from concurrent.futures import wait
from urllib.parse import quote

import tenacity

from preheat.agent.blobs.trouble import Lacking, Trouble
from preheat.agent.blobs.web import Web
from preheat.agent.store.hub_cache import DIGEST, stays_inside
from preheat.errors import Refused
from preheat.nodes.fleet import in_background
from preheat.planning.pins import ModelFile, ModelPin
from preheat.planning.plan import Weights
from preheat.secrets import HUB_TOKEN, Secrets
from preheat.spec.cluster import Cluster
from preheat.supply.transfer.chain import Origin

_TIMEOUT = 10.0
_DEADLINE = 90.0
_LONGEST_WAIT = 20.0
_TOKEN_HINT = f"Accept the model's terms on the Hub, then export {HUB_TOKEN} or run `hf auth login`."


class Hub:
    def __init__(self, cluster: Cluster, secrets: Secrets) -> None:
        endpoint = cluster.hf_endpoint or os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
        self._endpoint = endpoint.rstrip("/")
        self._secrets = secrets

    def origin(self) -> Origin:
        return Origin({"endpoint": self._endpoint, "token": self._token()}, _TOKEN_HINT)

    def pin(self, weights: Weights) -> ModelPin:
        """With every file of the commit."""
        import httpx2
        from huggingface_hub import errors

        # The library sets no time limit on a listing.
        listing = in_background(lambda: self._list(weights))
        wait([listing], _DEADLINE)
        try:
            return listing.result(0)
        except errors.GatedRepoError:
            raise self._gated(weights) from None
        except errors.RevisionNotFoundError:
            hint = "Name a branch, a tag or a commit after the @."
            raise Refused(f"{weights.repo} has no revision {weights.revision or 'main'}", hint=hint) from None
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            hint = f"Check the name. A private model needs {HUB_TOKEN} or `hf auth login`."
            raise Refused(f"the Hub has no model {weights.repo} that you may read", hint=hint) from None
        except (httpx2.HTTPError, OSError, ValueError, KeyError, TypeError) as error:
            status = _status(error)
            reason = f"it answered {status}" if status else self._secrets.scrub(str(error)) or "no answer"
            raise Refused(
                f"cannot look up {weights.repo} on the Hub at {self._endpoint}: {reason}",
                hint=_TOKEN_HINT
                if status in (401, 403)
                else "Check the network, or set hf_endpoint to a mirror.",
            ) from None

    def _token(self) -> str | None:
        from huggingface_hub import get_token

        given = self._secrets.get(HUB_TOKEN)
        token = (given.get_secret_value() if given else get_token() or "").strip()
        self._secrets.hide(token)
        return token or None

    def _list(self, weights: Weights) -> ModelPin:
        from huggingface_hub import HfApi, RepoFile

        token = self._token()
        api = HfApi(self._endpoint, token=token or False)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_passing),
            stop=tenacity.stop_after_attempt(3) | tenacity.stop_after_delay(_TIMEOUT * 0.9),
            wait=_pause,
            reraise=True,
        )
        info = retrying(api.model_info, weights.repo, revision=weights.revision, timeout=_TIMEOUT)
        files = tuple(
            ModelFile(path=entry.path, size=entry.size, blob=entry.lfs.sha256 if entry.lfs else entry.blob_id)
            for entry in api.list_repo_tree(weights.repo, recursive=True, revision=info.sha)
            if isinstance(entry, RepoFile)
        )
        pin = ModelPin(repo=weights.repo, requested=weights.revision, commit=info.sha or "", files=files)
        if not files:
            raise Refused(f"{weights.repo} holds no files", hint="Check the name and the revision.")
        if info.gated and not self._may_download(pin, token):
            raise self._gated(weights)
        return checked(pin)

    def _may_download(self, pin: ModelPin, token: str | None) -> bool:
        """A gated model shows its listing to anyone."""
        largest, web = max(pin.files, key=lambda file: file.size), Web(_TIMEOUT)
        url = f"{self._endpoint}/{pin.repo}/resolve/{pin.commit}/{quote(largest.path)}"
        try:
            with web.request(url, {}, token and f"Bearer {token}", "HEAD") as reply:
                return reply.status not in (401, 403) or reply.url != url
        except Trouble as trouble:
            return not isinstance(trouble, Lacking)
        finally:
            web.close()

    def _gated(self, weights: Weights) -> Refused:
        why = "the token has no access to it" if self._token() else "no token is set"
        return Refused(f"{weights.repo} is gated, and {why}", hint=_TOKEN_HINT)


def checked(pin: ModelPin) -> ModelPin:
    """Names and hashes become paths on the nodes."""
    for file in pin.files:
        if not (stays_inside(file.path) and DIGEST.fullmatch(file.blob) and DIGEST.fullmatch(pin.commit)):
            raise Refused(
                f"{pin.repo} lists a file that cannot be kept inside the cache: {file.path!r}",
                hint="Check the repository, and the mirror if you use one.",
            )
    return pin


def _status(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _is_passing(error: BaseException) -> bool:
    import httpx2

    status = _status(error) or 0
    return status == 429 or status >= 500 or isinstance(error, httpx2.TransportError)


def _pause(state: tenacity.RetryCallState) -> float:
    response = getattr(state.outcome and state.outcome.exception(), "response", None)
    asked = response.headers.get("Retry-After", "") if response is not None else ""
    return min(float(asked), _LONGEST_WAIT) if asked.isdecimal() else 0.25 * state.attempt_number
