"""Access control. A request is rejected before any of its body is read."""

import base64
import binascii
import ipaddress
import secrets
from functools import lru_cache
from http import HTTPStatus
from urllib.parse import urlsplit

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from .errors import RequestError

Headers = dict[bytes, bytes]
LOGIN_CHALLENGE = {"WWW-Authenticate": 'Basic realm="sail-strategies"'}


def is_loopback(host: str) -> bool:
    """Return whether only this machine can reach `host`. Names are not resolved, since DNS can change."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class AccessGuard:
    """ASGI middleware that rejects requests without the token, and requests from other sites' pages.

    Parameters
    ----------
    app : ASGIApp
        The application to protect.
    token : str or None
        Every path but `/health` needs it, as a bearer token or as the password of basic authentication.
        Without one, the Host header must name this machine, which defeats DNS rebinding.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app = app
        self._token = token.encode() if token else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if scope["type"] == "http":
                self._check_request(scope)
        except RequestError as error:
            headers = LOGIN_CHALLENGE if error.status == HTTPStatus.UNAUTHORIZED else None
            await JSONResponse(error.to_response_body(), error.status, headers)(scope, receive, send)
            return
        await self.app(scope, receive, send)

    def _check_request(self, scope: Scope) -> None:
        headers: Headers = dict(scope["headers"])
        if self._token is None:
            if not _is_local_host_header(headers.get(b"host", b"")):
                detail = "Without a token, the Host header must be localhost or a loopback address."
                raise RequestError(HTTPStatus.FORBIDDEN, detail)
        elif scope["path"] != "/health" and not secrets.compare_digest(
            _read_credential(headers), self._token
        ):
            detail = "Send the service's token as 'Authorization: Bearer TOKEN'."
            raise RequestError(HTTPStatus.UNAUTHORIZED, detail)
        if _is_cross_site(headers):
            raise RequestError(HTTPStatus.FORBIDDEN, "The pages of other sites may not call this service.")
        # A page can post a form or plain text to any site, but JSON needs that site's permission.
        content_type = headers.get(b"content-type", b"").partition(b";")[0].strip().lower()
        if scope["method"] == "POST" and content_type != b"application/json":
            detail = "Send the body with 'Content-Type: application/json'."
            raise RequestError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, detail)


@lru_cache(maxsize=1)
def _is_local_host_header(host: bytes) -> bool:
    try:
        return b"@" not in host and is_loopback(urlsplit(f"//{host.decode()}").hostname or "")
    except ValueError:
        return False


def _read_credential(headers: Headers) -> bytes:
    scheme, _, value = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"basic":  # A browser prompts for these credentials.
        try:
            return base64.b64decode(value).partition(b":")[2]
        except binascii.Error:
            return b""
    return value.strip() if scheme.lower() == b"bearer" else b""


def _is_cross_site(headers: Headers) -> bool:
    """Return whether another site's frame, image or script sent the request. Following a link is allowed."""
    origin = headers.get(b"origin")
    if origin and origin.partition(b"://")[2] != headers.get(b"host"):
        return True
    is_other_site = headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site")
    return is_other_site and headers.get(b"sec-fetch-dest") != b"document"
