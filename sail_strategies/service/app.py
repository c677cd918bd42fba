"""The service's endpoints."""

import asyncio
import copy
from importlib import metadata
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel
from starlette.background import BackgroundTask
from starlette.routing import Route

from ..storage.versions import Version
from . import messages
from .examples import build_examples
from .forecasts import compute_forecast_response
from .guard import AccessGuard
from .metrics import ServiceMetrics
from .routing import ConcurrencyLimit, Handler, PostRouter, get_idempotency_key, make_json_response
from .scheduler import Scheduler, SchedulerConfig
from .service import Service

MAX_CONCURRENT_SMALL_PREDICTIONS = 1024
REPORT_REFRESH_SECONDS = 30


class Endpoints:
    """The handlers. Their docstrings are the descriptions in `/docs`.

    Parameters
    ----------
    service : Service
        The model to serve.
    max_queue : int
        The limit on requests that wait to be learned, and separately on large predictions.
    """

    def __init__(self, service: Service, max_queue: int) -> None:
        self._service = service
        self._config = SchedulerConfig()
        self.scheduler = Scheduler(service, self._config)
        self.metrics = ServiceMetrics(service.get_status)
        self._learning_limit = ConcurrencyLimit(max_queue)
        self._large_prediction_limit = ConcurrencyLimit(max_queue)
        self._small_prediction_limit = ConcurrencyLimit(MAX_CONCURRENT_SMALL_PREDICTIONS)
        self._train_lock = asyncio.Lock()

    def select_learning_limit(self, body_length: int) -> ConcurrencyLimit:
        return self._learning_limit

    def select_prediction_limit(self, body_length: int) -> ConcurrencyLimit:
        is_large = body_length > self._config.max_small_body_bytes
        return self._large_prediction_limit if is_large else self._small_prediction_limit

    async def predict_rows(self, request: Request, body: bytes) -> Response:
        """Predict rows. With ids, they wait until `/label` delivers their labels."""
        content = await self.scheduler.predict(body, get_idempotency_key(request))
        return Response(content, media_type="application/json")

    async def forecast_series(self, request: Request, body: bytes) -> Response:
        """Forecast the periods that follow the last label of each series."""
        content = await self.scheduler.run_in_learning_thread(
            compute_forecast_response, self._service.state, body
        )
        return await asyncio.to_thread(make_json_response, content)

    async def train_on_rows(self, request: Request, body: bytes) -> Response:
        """Score labelled rows, and then learn from them."""
        journal = self._service.state.journal
        # Whether this response reaches its client decides whether the next equal body is a retry.
        async with self._train_lock:
            result = await self.scheduler.run_in_learning_thread(
                self._service.learning.train, body, get_idempotency_key(request)
            )
            response = make_json_response(result.response)
            if result.delivery_key and not await request.is_disconnected():
                response_number = journal.hide_response(result.delivery_key)
                if response_number is not None:
                    response.background = BackgroundTask(self._confirm_delivery, response_number)
        return response

    async def label_rows(self, request: Request, body: bytes) -> Response:
        """Deliver or correct the labels of rows that were predicted with ids. Each id has its own outcome."""
        content = await self.scheduler.run_in_learning_thread(
            self._service.learning.label, body, get_idempotency_key(request)
        )
        for outcome, count in content["counts"].items():
            self.metrics.label_count.labels(outcome).inc(count)
        return make_json_response(content)

    async def save_checkpoint(self, request: Request, body: bytes) -> Response:
        """Save the model now, as a version to go back to."""
        messages.parse_request(messages.RequestBody, body or b"{}")
        version = await self.scheduler.run_in_learning_thread(self._service.save_checkpoint)
        return make_json_response({"version": version})

    async def roll_back(self, request: Request, body: bytes) -> Response:
        """Go back to a kept version. Rows that wait for their labels go on waiting."""
        requested_version = messages.parse_request(messages.RollbackRequest, body).version
        version = await self.scheduler.run_in_learning_thread(
            self._service.roll_back, requested_version, get_idempotency_key(request)
        )
        return make_json_response({"version": version})

    async def set_decision_rule(self, request: Request, body: bytes) -> Response:
        """Set a classifier's threshold or costs. With neither, it predicts the most probable class."""
        parameters = messages.parse_request(messages.DecisionRequest, body).to_parameters()
        version = await self.scheduler.run_in_learning_thread(self._service.set_decision_rule, parameters)
        return make_json_response({"version": version})

    async def get_status(self) -> Response:
        """What the model has learned, and how well it predicts."""
        await self.scheduler.refresh_status(is_learning=self._learning_limit.active_count > 0)
        return make_json_response(self._service.get_status())

    async def list_versions(self) -> list[Version]:
        """The kept checkpoints with their scores, oldest first."""
        return self._service.checkpoints.retained_versions

    async def check_health(self) -> dict[str, str]:
        """Responds once the journal has been replayed. It needs no token."""
        return {"status": "ok"}

    async def export_metrics(self) -> Response:
        """Metrics in Prometheus's text format."""
        await self.scheduler.refresh_status(is_learning=self._learning_limit.active_count > 0)
        return Response(generate_latest(self.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def get_report(self, update: bool = False) -> Response:
        """The report, as a page that updates itself. With `update`, the plotting library is left out."""
        task = self.scheduler.share_task(f"report {update}", lambda: self._render_report(not update))
        return HTMLResponse(await asyncio.shield(task))

    async def add_examples(self, openapi_schema: dict[str, Any]) -> dict[str, Any]:
        """Return `openapi_schema` with example requests, and without the paths that do not apply."""
        task = self.scheduler.share_task(
            "examples", lambda: self.scheduler.run_in_learning_thread(build_examples, self._service)
        )
        openapi_schema = copy.deepcopy(openapi_schema)
        for path, example in (await asyncio.shield(task)).items():
            if example is None:
                del openapi_schema["paths"][path]
                continue
            request_body = openapi_schema["paths"][path]["post"]["requestBody"]
            request_body["content"]["application/json"]["example"] = example
        return openapi_schema

    async def _confirm_delivery(self, response_number: int) -> None:
        """Runs after the response has been sent, and before the event loop reads another request."""
        self._service.state.journal.delete_response(response_number)

    async def _render_report(self, with_plotly: bool) -> str:
        from ..reporting.report import render_report  # Plotly is slow to import.

        evaluation = await self.scheduler.run_in_learning_thread(self._service.copy_evaluation)
        title = self._service.directory.resolve().name
        return await asyncio.to_thread(render_report, evaluation, title, REPORT_REFRESH_SECONDS, with_plotly)


def make_app(service: Service, *, token: str | None, max_body_bytes: int, max_queue: int) -> FastAPI:
    """Build the service's ASGI application.

    Parameters
    ----------
    service : Service
        The model to serve. A checkpoint is saved when the application stops.
    token : str or None
        The token that requests must carry.
    max_body_bytes : int
        A larger body gets status 413.
    max_queue : int
        The limit on requests that wait to be learned, and on large predictions. Further ones get status 429.

    Returns
    -------
    FastAPI
    """
    endpoints = Endpoints(service, max_queue)
    app = FastAPIOffline(
        title="sail-strategies",
        summary="One model that predicts, and learns from the labels as they arrive.",
        version=metadata.version("sail-strategies"),
        lifespan=endpoints.scheduler.run_lifespan,
        redoc_url=None,  # ReDoc loads an image from another site.
    )
    app.add_middleware(AccessGuard, token=token)
    _add_post_routes(PostRouter(app, endpoints.metrics, max_body_bytes), endpoints)
    app.add_api_route("/status", endpoints.get_status, response_model=messages.StatusResponse)
    app.add_api_route("/versions", endpoints.list_versions)
    app.add_api_route("/health", endpoints.check_health)
    app.add_api_route("/metrics", endpoints.export_metrics, response_class=Response)
    app.add_api_route("/report", endpoints.get_report, response_class=HTMLResponse)
    app.add_route("/", lambda _: RedirectResponse("report"), include_in_schema=False)
    app.add_route("/redoc", lambda _: RedirectResponse("docs"), include_in_schema=False)

    async def get_openapi_schema(request: Request) -> Response:
        return make_json_response(await endpoints.add_examples(app.openapi()))

    app.router.routes.insert(0, Route("/openapi.json", get_openapi_schema, include_in_schema=False))
    return app


def _add_post_routes(router: PostRouter, endpoints: Endpoints) -> None:
    router.add_endpoint(
        "/predict",
        endpoints.predict_rows,
        messages.PredictRequest,
        messages.PredictResponse,
        endpoints.select_prediction_limit,
    )
    learning_routes: list[tuple[str, Handler, type[BaseModel], type[BaseModel]]] = [
        ("/train", endpoints.train_on_rows, messages.TrainRequest, messages.TrainResponse),
        ("/label", endpoints.label_rows, messages.LabelRequest, messages.LabelResponse),
        ("/forecast", endpoints.forecast_series, messages.ForecastRequest, messages.ForecastResponse),
        ("/checkpoint", endpoints.save_checkpoint, messages.RequestBody, messages.VersionResponse),
        ("/rollback", endpoints.roll_back, messages.RollbackRequest, messages.VersionResponse),
        ("/decision", endpoints.set_decision_rule, messages.DecisionRequest, messages.VersionResponse),
    ]
    for path, handler, request_type, response_type in learning_routes:
        router.add_endpoint(path, handler, request_type, response_type, endpoints.select_learning_limit)
