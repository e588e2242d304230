"""HTTP with connections kept open. Errors name the host alone, because a signed URL is a secret."""

from __future__ import annotations

import base64
import contextlib
import email.utils
import http.client
import re
import ssl
import time
import urllib.request
from collections.abc import Mapping
from typing import Any
from urllib.parse import SplitResult, unquote, urljoin, urlsplit

from preheat.agent.blobs.trouble import Lacking, Throttled, Trouble, Unreachable

_CONNECT_TIMEOUT = 5.0
_REDIRECTS = 8
_LARGEST_DOCUMENT = 16 << 20
_BROKEN = (OSError, http.client.HTTPException)


class Reply:
    def __init__(
        self, url: str, response: http.client.HTTPResponse, connection: Any, idle: list[Any]
    ) -> None:
        self.url = url
        self.host = urlsplit(url).netloc
        self.status = response.status
        self.headers = response.headers
        self._response, self._connection, self._idle = response, connection, idle

    def __enter__(self) -> Reply:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def readinto(self, buffer: memoryview) -> int:
        try:
            return self._response.readinto(buffer)
        except _BROKEN as error:
            raise Trouble(f"{self.host}: {_reason(error)}") from None

    def read(self) -> bytes:
        try:
            return self._response.read(_LARGEST_DOCUMENT)
        except _BROKEN as error:
            raise Trouble(f"{self.host}: {_reason(error)}") from None

    def close(self) -> None:
        if self.status >= 300 and (self._response.length or 0) in range(1, 1 << 14):
            with contextlib.suppress(Trouble):
                self.read()
        reusable = self._response.length == 0 and not self._response.will_close
        self._response.close()
        if reusable:
            self._idle.append(self._connection)
        else:
            self._connection.close()

    def accepted(self) -> Reply:
        """Itself, unless its status is an error."""
        if self.status < 300:
            return self
        self.close()
        message = f"{self.host} answered {self.status} {self._response.reason}".strip()
        if self.status == 429 or (self.status == 503 and "Retry-After" in self.headers):
            raise Throttled(message, self._retry_after(), self.status)
        raise (Trouble if self.status >= 500 or self.status == 408 else Lacking)(message, 0, self.status)

    def _retry_after(self) -> float:
        given = self.headers.get("Retry-After", "").strip()
        if given.isdecimal():
            return float(given)
        with contextlib.suppress(TypeError, ValueError):
            return max(0.0, email.utils.parsedate_to_datetime(given).timestamp() - time.time())
        # The Hub says when its window opens again in this header.
        window = re.search(r"\bt=(\d+)", self.headers.get("RateLimit", ""))
        return float(window[1]) if window else 5.0


class Web:
    """Safe to share between threads."""

    def __init__(self, timeout: float, tls: ssl.SSLContext | None = None, direct: bool = False) -> None:
        self._timeout = timeout
        self._tls = tls
        self._proxies = {} if direct else urllib.request.getproxies()
        self._idle: dict[tuple[str, str], list[http.client.HTTPConnection]] = {}

    def request(
        self, url: str, headers: Mapping[str, str], authorization: str | None = None, method: str = "GET"
    ) -> Reply:
        """Follows redirects. `authorization` goes to the first URL's own origin and to no other."""
        home = urlsplit(url)[:2]
        for _ in range(_REDIRECTS):
            sent = {"User-Agent": "preheat", **headers}
            if authorization and urlsplit(url)[:2] == home:
                sent["Authorization"] = authorization
            reply = self._send(method, url, sent)
            if reply.status not in (301, 302, 303, 307, 308) or "Location" not in reply.headers:
                return reply
            reply.close()
            url = urljoin(url, reply.headers["Location"])
        raise Lacking(f"{home[1]} redirects without end")

    def close(self) -> None:
        for idle in list(self._idle.values()):
            while idle:
                idle.pop().close()

    def _send(self, method: str, url: str, headers: dict[str, str]) -> Reply:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise Lacking(f"cannot follow a {parts.scheme or 'relative'} link")
        idle, proxy = self._idle.setdefault(parts[:2], []), self._proxy(parts)
        target = (parts.path or "/") + ("?" + parts.query if parts.query else "")
        if proxy and parts.scheme == "http":
            target, headers = url, {**headers, **_proxy_login(proxy)}
        while True:
            try:
                connection, reused = idle.pop(), True
            except IndexError:
                connection, reused = self._connect(parts, proxy), False
            try:
                connection.request(method, target, headers=headers)
                return Reply(url, connection.getresponse(), connection, idle)
            except ValueError:
                connection.close()
                raise Lacking(f"a token or a link for {parts.netloc} holds a forbidden character") from None
            except _BROKEN as error:
                connection.close()
                # A server may close a connection while it lies idle.
                if not (reused and isinstance(error, (ConnectionError, ssl.SSLError))):
                    raise Unreachable(f"{parts.netloc}: {_reason(error)}") from None

    def _proxy(self, parts: SplitResult) -> SplitResult | None:
        proxy = self._proxies.get(parts.scheme)
        if (
            not proxy
            or parts.hostname in ("localhost", "127.0.0.1")
            or urllib.request.proxy_bypass(parts.netloc)
        ):
            return None
        return urlsplit(proxy if "://" in proxy else "http://" + proxy)

    def _connect(self, parts: SplitResult, proxy: SplitResult | None) -> http.client.HTTPConnection:
        address = (proxy or parts).netloc.rpartition("@")[2]
        try:
            connection = http.client.HTTPConnection(address, timeout=_CONNECT_TIMEOUT)
            if parts.scheme == "https":
                self._tls = self._tls or ssl.create_default_context()
                connection = http.client.HTTPSConnection(address, timeout=_CONNECT_TIMEOUT, context=self._tls)
                if proxy:
                    connection.set_tunnel(parts.hostname or "", parts.port or 443, _proxy_login(proxy))
            connection.connect()
        except _BROKEN as error:
            raise Unreachable(f"{address}: {_reason(error)}") from None
        connection.sock.settimeout(self._timeout)
        return connection


def basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def _proxy_login(proxy: SplitResult) -> dict[str, str]:
    if not proxy.username:
        return {}
    return {"Proxy-Authorization": basic(unquote(proxy.username), unquote(proxy.password or ""))}


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
