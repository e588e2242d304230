"""A Prefect server's address, and its REST API without the two seconds that importing Prefect takes."""

from __future__ import annotations

import base64
import os
import ssl
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import httpx
from tenacity import retry, retry_if_result, stop_after_delay, wait_random_exponential

from preheat.errors import Refused

_TIMEOUT_S = 60
_BUSY_DEADLINE_S = 90


class ServerUnreachable(Refused):
    """No Prefect server answers at the address."""


@dataclass(frozen=True)
class Server:
    api_url: str
    ui_url: str
    started: bool = False
    """Whether this call started it."""
    auth_string: str | None = field(default=None, repr=False)
    api_key: str | None = field(default=None, repr=False)

    def run_url(self, run_id: object) -> str:
        return f"{self.ui_url}/runs/flow-run/{run_id}"

    def request(self, method: str, path: str, body: Any = None, *, timeout_s: float = _TIMEOUT_S) -> Any:
        """The answer's JSON, or None where there is no such thing."""
        try:
            response = self._send(method, path, body, timeout_s)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise ServerUnreachable(
                f"the Prefect server at {self.api_url} does not answer: {error or type(error).__name__}",
                hint="Start it, or unset PREFECT_API_URL so that preheat runs its own.",
            ) from None
        if response.status_code in (502, 503, 504):
            raise ServerUnreachable(
                f"the Prefect server at {self.api_url} is unavailable ({response.status_code})",
                hint="Try again. If it is often this busy, move it to PostgreSQL.",
            )
        if response.status_code in (401, 403):
            raise Refused(
                f"the Prefect server at {self.api_url} refused the password",
                hint="Set PREFECT_API_AUTH_STRING to its user:password.",
            )
        if response.status_code in (204, 404):
            return None
        if not response.is_success or "json" not in response.headers.get("content-type", ""):
            raise Refused(
                f"{self.api_url} answered {method} {path} with {response.status_code}: {response.text[:200]}",
                hint="PREFECT_API_URL should name a Prefect 3.9 server or newer, and usually ends in /api.",
            )
        return response.json()

    # The server answers 503 while SQLite is busy.
    @retry(
        retry=retry_if_result(lambda response: response.status_code == 503),
        stop=stop_after_delay(_BUSY_DEADLINE_S),
        wait=wait_random_exponential(0.1, max=1),
        retry_error_callback=lambda attempt: attempt.outcome and attempt.outcome.result(),
    )
    def _send(self, method: str, path: str, body: Any, timeout_s: float) -> httpx.Response:
        return httpx.request(
            method,
            self.api_url + path,
            json=body,
            headers=self._authorization(),
            timeout=timeout_s,
            verify=self._trust(),
            trust_env=urlsplit(self.api_url).hostname not in ("127.0.0.1", "localhost", "::1"),
        )

    def _authorization(self) -> dict[str, str]:
        if self.auth_string:
            return {"Authorization": f"Basic {base64.b64encode(self.auth_string.encode()).decode()}"}
        return {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}

    def _trust(self) -> ssl.SSLContext | bool:
        if not self.api_url.startswith("https:"):
            # Loading the system's certificates takes longer than the request.
            return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if os.environ.get("PREFECT_API_TLS_INSECURE_SKIP_VERIFY", "").lower() in ("1", "true"):
            return False
        authority = os.environ.get("PREFECT_API_SSL_CERT_FILE")
        return ssl.create_default_context(cafile=authority) if authority else True
