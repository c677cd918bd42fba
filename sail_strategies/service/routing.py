"""What all POST endpoints share: the limits on requests, the reading of bodies, and error responses."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel
from pydantic_core import to_json
from starlette.requests import ClientDisconnect

from ..distributed.connection import ClusterUnavailableError
from .errors import RequestError
from .journal import JournalError
from .messages import ErrorResponse
from .metrics import ServiceMetrics

Handler = Callable[[Request, bytes], Awaitable[Response]]
"""Takes a request, and its body exactly as it came, which is what the journal stores."""

BODY_TIMEOUT_SECONDS = 60
RETRYABLE_STATUSES = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.INSUFFICIENT_STORAGE)
IDEMPOTENCY_KEY_PARAMETER = {
    "name": "Idempotency-Key",
    "in": "header",
    "schema": {"type": "string"},
    "description": "A later request with the same key is a retry.",
}


class ConcurrencyLimit:
    """Counts the requests inside its `with` block, and rejects those beyond `max_count`."""

    def __init__(self, max_count: int) -> None:
        self._max_count = max_count
        self.active_count = 0

    def __enter__(self) -> None:
        if self.active_count >= self._max_count:
            detail = f"The queue is full, with {self._max_count} requests. Send this one again shortly."
            raise RequestError(HTTPStatus.TOO_MANY_REQUESTS, detail)
        self.active_count += 1

    def __exit__(self, *exception: object) -> None:
        self.active_count -= 1


class PostRouter:
    """Adds POST endpoints to `app`, whose bodies may have `max_body_bytes`, and times them in `metrics`."""

    def __init__(self, app: FastAPI, metrics: ServiceMetrics, max_body_bytes: int) -> None:
        self._app = app
        self._metrics = metrics
        self._max_body_bytes = max_body_bytes

    def add_endpoint(
        self,
        path: str,
        handler: Handler,
        request_type: type[BaseModel],
        response_type: type[BaseModel],
        select_limit: Callable[[int], ConcurrencyLimit],
    ) -> None:
        """Route `path` to `handler`, whose docstring describes it. `select_limit` takes the body's length."""

        async def handle_request(request: Request) -> Response:
            start_time = time.perf_counter()
            status_code = HTTPStatus.INTERNAL_SERVER_ERROR.value
            try:
                response = await self._call_handler(request, handler, select_limit)
                status_code = response.status_code
                return response
            finally:
                self._metrics.request_seconds.labels(path, status_code).observe(
                    time.perf_counter() - start_time
                )

        # A plain route responds in half the time. FastAPI's route, behind it, provides the OpenAPI schema.
        self._app.add_route(path, handle_request, ["POST"], include_in_schema=False)
        schema = request_type.model_json_schema(ref_template="#/components/schemas/{model}")
        schema.pop("$defs", None)  # The response models define the same components.
        request_body = {"required": True, "content": {"application/json": {"schema": schema}}}
        self._app.add_api_route(
            path,
            handle_request,
            methods=["POST"],
            name=path.removeprefix("/"),
            description=handler.__doc__,
            response_model=response_type,
            responses={"4XX": {"model": ErrorResponse, "description": "Rejected. Nothing has changed."}},
            openapi_extra={"requestBody": request_body, "parameters": [IDEMPOTENCY_KEY_PARAMETER]},
        )

    async def _call_handler(
        self, request: Request, handler: Handler, select_limit: Callable[[int], ConcurrencyLimit]
    ) -> Response:
        try:
            declared_length = int(request.headers.get("content-length", self._max_body_bytes))
            with select_limit(declared_length):
                return await handler(request, await self._read_body(request, declared_length))
        except RequestError as error:
            return _make_error_response(error)
        except JournalError as error:
            return _make_error_response(RequestError(HTTPStatus.INSUFFICIENT_STORAGE, str(error)))
        except ClusterUnavailableError as error:
            return _make_error_response(RequestError(HTTPStatus.SERVICE_UNAVAILABLE, str(error)))
        except MemoryError:
            detail = "The service ran out of memory. Send fewer rows."
            return _make_error_response(RequestError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, detail))

    async def _read_body(self, request: Request, declared_length: int) -> bytes:
        self._check_length(declared_length)
        body = bytearray()
        try:
            async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    self._check_length(len(body))
        except (TimeoutError, ClientDisconnect):
            detail = f"The body did not arrive within {BODY_TIMEOUT_SECONDS} seconds."
            raise RequestError(HTTPStatus.REQUEST_TIMEOUT, detail) from None
        return bytes(body)

    def _check_length(self, length: int) -> None:
        if length > self._max_body_bytes:
            raise RequestError(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                f"A body may have {self._max_body_bytes:,} bytes. Send fewer rows, or raise --max-body-mb.",
            )


def make_json_response(content: object) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), media_type="application/json")


def get_idempotency_key(request: Request) -> str | None:
    return request.headers.get("idempotency-key")


def _make_error_response(error: RequestError) -> Response:
    headers = {"Retry-After": "1"} if error.status in RETRYABLE_STATUSES else None
    return Response(to_json(error.to_response_body()), error.status.value, headers, "application/json")
