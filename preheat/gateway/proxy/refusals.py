"""The gateway's own errors, in OpenAI's format."""

from __future__ import annotations

from aiohttp import web

RETRY_AFTER = "5"
_TYPES = {401: "authentication_error", 429: "rate_limit_error", 502: "server_error", 503: "server_error"}


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code

    def response(self) -> web.Response:
        kind = _TYPES.get(self.status, "invalid_request_error")
        error = {"message": str(self), "type": kind, "param": None, "code": self.code}
        response = web.json_response({"error": error}, status=self.status)
        if self.status in (429, 503):
            response.headers["Retry-After"] = RETRY_AFTER
        if self.status == 401:
            response.headers["WWW-Authenticate"] = "Bearer"
        return response


def unknown_model(name: str) -> Refusal:
    return Refusal(404, "model_not_found", f"The model `{name}` does not exist. GET /v1/models lists them.")
