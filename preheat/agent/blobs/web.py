"""HTTP with connections kept open. Errors name the host alone, because a signed URL is a secret."""

from __future__ import annotations

import base64
import contextlib
import email.utils
import http.client
import re
import socket
import ssl
import time
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import SplitResult, unquote, urljoin, urlsplit

from preheat.agent.blobs.body import BodyReader
from preheat.agent.blobs.proxies import Proxies
from preheat.agent.blobs.trouble import Lacking, Throttled, Trouble, Unreachable

_CONNECT_TIMEOUT = 5.0
_REDIRECTS = 8
_LARGEST_DOCUMENT = 16 << 20
_BROKEN = (OSError, http.client.HTTPException)


class Reply:
    def __init__(
        self,
        url: str,
        response: http.client.HTTPResponse,
        connection: Any,
        idle: list[Any],
        sock: socket.socket | None = None,
    ) -> None:
        """A connection forgets its `sock` when the server says that it will close."""
        self.url = url
        self.host = urlsplit(url).netloc
        self.status = response.status
        self.headers = response.headers
        self._response, self._connection, self._idle = response, connection, idle
        self._socket = sock or connection.sock
        self._body: BodyReader | None = None

    def __enter__(self) -> Reply:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def readinto(self, buffer: memoryview) -> int:
        try:
            self._body = self._body or BodyReader(self._response, self._socket)
            return self._body.readinto(buffer)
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
            raise Throttled(message, asked_wait(self.headers, 5.0), self.status)
        raise (Trouble if self.status >= 500 or self.status == 408 else Lacking)(message, 0, self.status)


class Web:
    """Safe to share between threads."""

    def __init__(
        self,
        timeout: float,
        tls: ssl.SSLContext | None = None,
        direct: bool = False,
        proxies: Mapping[str, str] | None = None,
    ) -> None:
        self._timeout = timeout
        self._tls = tls
        self._proxies = Proxies({} if direct else proxies)
        self._idle: dict[tuple[str, str], list[http.client.HTTPConnection]] = {}

    def request(
        self,
        url: str,
        headers: Mapping[str, str],
        authorization: str | None = None,
        method: str = "GET",
        body: bytes | None = None,
        more: Callable[[str], Mapping[str, str]] = lambda url: {},
    ) -> Reply:
        """Follows redirects. `authorization` and `body` go to the first URL's own origin and to no other.

        `more` gives further headers for each URL on the way.
        """
        home = urlsplit(url)[:2]
        for _ in range(_REDIRECTS):
            sent = {"User-Agent": "preheat", **headers, **more(url)}
            at_home = urlsplit(url)[:2] == home
            if authorization and at_home:
                sent["Authorization"] = authorization
            reply = self._send(method, url, sent, body if at_home else None)
            if reply.status not in (301, 302, 303, 307, 308) or "Location" not in reply.headers:
                return reply
            reply.close()
            url = urljoin(url, reply.headers["Location"])
        raise Lacking(f"{home[1]} redirects without end")

    def close(self) -> None:
        for idle in list(self._idle.values()):
            while idle:
                idle.pop().close()

    def _send(self, method: str, url: str, headers: dict[str, str], body: bytes | None) -> Reply:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise Lacking(f"cannot follow a {parts.scheme or 'relative'} link")
        idle, proxy = self._idle.setdefault(parts[:2], []), self._proxies.to(parts)
        target = (parts.path or "/") + ("?" + parts.query if parts.query else "")
        if proxy and parts.scheme == "http":
            target, headers = url, {**headers, **_proxy_login(proxy)}
        while True:
            try:
                connection, reused = idle.pop(), True
            except IndexError:
                connection, reused = self._connect(parts, proxy), False
            try:
                sock = connection.sock
                sock.settimeout(self._timeout)
                connection.request(method, target, body, headers)
                reply = Reply(url, connection.getresponse(), connection, idle, sock)
                break
            except ValueError:
                connection.close()
                raise Lacking(f"a token or a link for {parts.netloc} holds a forbidden character") from None
            except _BROKEN as error:
                connection.close()
                # A server may close a connection while it lies idle.
                if not (reused and isinstance(error, (ConnectionError, ssl.SSLError))):
                    raise Unreachable(f"{parts.netloc}: {_reason(error)}") from None
        if proxy and reply.status == 407:
            reply.close()
            raise Unreachable(f"the proxy {_address(proxy)} needs a login, or refuses the one given")
        return reply

    def _connect(self, parts: SplitResult, proxy: SplitResult | None) -> http.client.HTTPConnection:
        address = _address(proxy) if proxy else parts.netloc.rpartition("@")[2]
        try:
            connection = http.client.HTTPConnection(address, timeout=_CONNECT_TIMEOUT)
            if parts.scheme == "https":
                self._tls = self._tls or ssl.create_default_context()
                connection = http.client.HTTPSConnection(address, timeout=_CONNECT_TIMEOUT, context=self._tls)
                if proxy:
                    connection.set_tunnel(parts.hostname or "", parts.port or 443, _proxy_login(proxy))
            connection.connect()
        except _BROKEN as error:
            way = f"{parts.hostname} through the proxy {address}" if proxy else address
            raise Unreachable(f"{way}: {_reason(error)}") from None
        return connection


def asked_wait(headers: Any, otherwise: float) -> float:
    """How many seconds a server that limits requests wants to be left alone."""
    given, waits = headers.get("Retry-After", "").strip(), []
    if given.isdecimal():
        waits.append(float(given))
    with contextlib.suppress(TypeError, ValueError):
        waits.append(max(0.0, email.utils.parsedate_to_datetime(given).timestamp() - time.time()))
    # Each quota says what remains of it, and when it is filled again: "api";r=0;t=55
    for quota in headers.get("RateLimit", "").split(","):
        window = re.search(r"\b(?:t|reset)\s*=\s*(\d+)", quota)
        if window and not re.search(r"\br\s*=\s*[1-9]", quota):
            waits.append(float(window[1]))
    return max(waits, default=otherwise)


def basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def _address(proxy: SplitResult) -> str:
    address = proxy.netloc.rpartition("@")[2]
    return address if re.search(r":\d+$", address) else address + ":80"


def _proxy_login(proxy: SplitResult) -> dict[str, str]:
    if not proxy.username:
        return {}
    return {"Proxy-Authorization": basic(unquote(proxy.username), unquote(proxy.password or ""))}


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
