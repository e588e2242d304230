"""Which headers pass the gateway."""

from __future__ import annotations

from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy

_HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection"}
    | {"te", "trailer", "transfer-encoding", "upgrade"}
)
# Without Accept-Encoding a reply is not compressed, so its tokens can be read.
_NOT_TO_ENGINE = _HOP_BY_HOP | {
    *("authorization", "x-api-key", "api-key", "cookie"),
    *("host", "content-length", "expect", "accept-encoding", "origin"),
}
_NOT_TO_CLIENT = _HOP_BY_HOP | {"access-control-allow-origin", "access-control-allow-credentials"}


def to_engine(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return _without(headers, _NOT_TO_ENGINE)


def to_client(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return _without(headers, _NOT_TO_CLIENT)


def presented_keys(request: web.BaseRequest) -> list[str]:
    return [key for key in (bearer(request), request.headers.get("x-api-key", "").strip()) if key]


def bearer(request: web.BaseRequest) -> str:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def allow_origin(request: web.BaseRequest, response: web.StreamResponse) -> None:
    """Any page may call, since a key is never a cookie that the browser would add by itself."""
    if "Origin" in request.headers:
        response.headers["Access-Control-Allow-Origin"] = "*"
        response.headers["Access-Control-Expose-Headers"] = "*"


def preflight(request: web.BaseRequest) -> web.Response:
    asked = request.headers.get("Access-Control-Request-Headers", "")
    allowed = {"Methods": "GET, POST", "Headers": asked if asked.isascii() else ""}
    headers = {f"Access-Control-Allow-{name}": value for name, value in allowed.items()}
    return web.Response(status=204, headers=headers | {"Access-Control-Max-Age": "7200"})


def _without(headers: CIMultiDictProxy[str], dropped: frozenset[str]) -> CIMultiDict[str]:
    """aiohttp cannot write a value that was not UTF-8, which is not printable as it reads it."""
    named = headers.get("Connection", "").lower().replace(",", " ").split()
    return CIMultiDict(
        (name, value)
        for name, value in headers.items()
        if (lower := name.lower()) not in dropped
        and lower not in named
        and (value.isascii() or value.isprintable())
    )
