"""A Prefect server's address, and its REST API without the two seconds that importing Prefect takes."""

from __future__ import annotations

import base64
import http.client
import json
import os
import ssl
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlsplit

from tenacity import retry, retry_if_result, stop_after_delay, wait_random_exponential

from preheat.errors import Refused

_TIMEOUT_S = 60
_BUSY_DEADLINE_S = 90
_IN_A_URL = "%/:?=&@!$'()*+,;"


class ServerUnreachable(Refused):
    """No Prefect server answers at the address."""


class _NoReply(Exception):
    """Its cause is the client's own error."""


@dataclass(frozen=True)
class _Reply:
    status_code: int
    content_type: str
    text: str


@dataclass(frozen=True)
class Server:
    api_url: str
    ui_url: str
    started: bool = False
    """Whether this call started it."""
    auth_string: str | None = field(default=None, repr=False)
    api_key: str | None = field(default=None, repr=False)

    @property
    def is_plain_loopback(self) -> bool:
        """As preheat's own is: no proxy, certificate or password in the address has a part in reaching it."""
        return self.api_url.startswith(("http://127.0.0.1:", "http://localhost:")) and "@" not in self.api_url

    def run_url(self, run_id: object) -> str:
        return f"{self.ui_url}/runs/flow-run/{run_id}"

    def request(self, method: str, path: str, body: Any = None, *, timeout_s: float = _TIMEOUT_S) -> Any:
        """The answer's JSON, or None where there is no such thing."""
        try:
            response = self._send(method, path, body, timeout_s)
        except _NoReply as failure:
            error = failure.__cause__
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
        if not 200 <= response.status_code < 300 or "json" not in response.content_type:
            raise Refused(
                f"{self.api_url} answered {method} {path} with {response.status_code}: {response.text[:200]}",
                hint="PREFECT_API_URL should name a Prefect 3.9 server or newer, and usually ends in /api.",
            )
        return json.loads(response.text)

    # The server answers 503 while SQLite is busy.
    @retry(
        retry=retry_if_result(lambda response: response.status_code == 503),
        stop=stop_after_delay(_BUSY_DEADLINE_S),
        wait=wait_random_exponential(0.1, max=1),
        retry_error_callback=lambda attempt: attempt.outcome and attempt.outcome.result(),
    )
    def _send(self, method: str, path: str, body: Any, timeout_s: float) -> _Reply:
        send = self._send_on_loopback if self.is_plain_loopback else self._send_with_httpx
        return send(method, path, body, timeout_s)

    def _send_on_loopback(self, method: str, path: str, body: Any, timeout_s: float) -> _Reply:
        """Importing httpx takes ten times as long as the one request that most commands make."""
        headers = self._authorization() | ({} if body is None else {"Content-Type": "application/json"})
        content = None if body is None else json.dumps(body).encode()
        try:
            address = urlsplit(self.api_url)
            with closing(http.client.HTTPConnection(address.netloc, timeout=timeout_s)) as connection:
                connection.request(method, quote(address.path + path, safe=_IN_A_URL), content, headers)
                reply = connection.getresponse()
                text = reply.read().decode(errors="replace")
        except (OSError, OverflowError, http.client.HTTPException) as error:
            raise _NoReply from error
        return _Reply(reply.status, reply.getheader("content-type", ""), text)

    def _send_with_httpx(self, method: str, path: str, body: Any, timeout_s: float) -> _Reply:
        import httpx

        try:
            reply = httpx.request(
                method,
                self.api_url + path,
                json=body,
                headers=self._authorization(),
                timeout=timeout_s,
                verify=self._trust(),
                trust_env=urlsplit(self.api_url).hostname not in ("127.0.0.1", "localhost", "::1"),
            )
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise _NoReply from error
        return _Reply(reply.status_code, reply.headers.get("content-type", ""), reply.text)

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
