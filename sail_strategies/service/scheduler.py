"""Assigns the work of requests to threads: one learns, and small predictions stay on the event loop."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from .predictions import PredictCall, PredictionHandler
from .service import Service

T = TypeVar("T")

INTERVAL_FIELD = re.compile(rb'"interval"\s*:\s*\d')
EXPLAIN_FIELD = re.compile(rb'"explain"\s*:\s*\d')


@dataclass(frozen=True)
class SchedulerConfig:
    """The tuning of the schedule.

    Attributes
    ----------
    max_small_body_bytes : int
        A larger `/predict`, or one with reasons, runs in a thread so that it does not block the event loop.
    batch_wait_seconds, max_batch_waits
        How long, and how many times, a prediction waits for others to share its call of the model. That
        call costs as much as ten requests do.
    status_timeout_seconds : float
        How long `/status` waits for a learning step before it reports the scores from before that step.
    maintenance_seconds : float
        The interval at which due checkpoints and closed label windows are looked for.
    """

    max_small_body_bytes: int = 65_536
    batch_wait_seconds: float = 0.001
    max_batch_waits: int = 4
    status_timeout_seconds: float = 0.25
    maintenance_seconds: float = 0.1


class PredictionBatcher:
    """Lets the small requests that arrive together share one call of the model and one write to the disk."""

    def __init__(self, handler: PredictionHandler, config: SchedulerConfig) -> None:
        self._handler = handler
        self._config = config
        self._executor = ThreadPoolExecutor(1, "sail-predict")
        self._waiting: list[tuple[PredictCall, asyncio.Future[None]]] = []
        self._large_call_count = 0
        self._expected_batch_size = 1
        self._scheduled_callback: asyncio.Handle | None = None

    async def predict(self, call: PredictCall) -> bytes:
        """Return the body of the response to `call`, or raise its error."""
        if len(call.body) > self._config.max_small_body_bytes or EXPLAIN_FIELD.search(call.body):
            self._large_call_count += 1
            try:
                await self._answer_in_thread([call])
            finally:
                self._large_call_count -= 1
            return call.get_response()
        loop = asyncio.get_running_loop()
        answered = loop.create_future()
        self._waiting.append((call, answered))
        if len(self._waiting) == self._expected_batch_size:
            self._replace_callback(loop.call_soon(self._answer_waiting_calls, False))
        elif len(self._waiting) == 1:
            self._wait_for_more_calls(0, self._config.max_batch_waits)
        await answered
        return call.get_response()

    def shut_down(self) -> None:
        self._executor.shutdown()

    def _replace_callback(self, handle: asyncio.Handle) -> None:
        if self._scheduled_callback:
            self._scheduled_callback.cancel()
        self._scheduled_callback = handle

    def _wait_for_more_calls(self, previous_count: int, remaining_waits: int) -> None:
        """Wait again if more than `previous_count` calls have arrived, and otherwise answer them."""
        if not remaining_waits or len(self._waiting) <= previous_count:
            self._answer_waiting_calls(has_waited=True)
            return
        handle = asyncio.get_running_loop().call_later(
            self._config.batch_wait_seconds,
            self._wait_for_more_calls,
            len(self._waiting),
            remaining_waits - 1,
        )
        self._replace_callback(handle)

    def _answer_waiting_calls(self, has_waited: bool) -> None:
        waiting = self._waiting
        self._waiting = []
        # A single client never waits. If more calls came than expected, the next wait measures their number.
        is_size_known = has_waited or len(waiting) == self._expected_batch_size
        self._expected_batch_size = len(waiting) if is_size_known else 0
        calls = [call for call, _ in waiting]

        def resume_requests(_: object = None) -> None:
            for _, answered in waiting:
                if not answered.cancelled():
                    answered.set_result(None)

        # Waiting here for the model would block the event loop.
        if self._large_call_count or self._handler.waits_for_learning:
            self._answer_in_thread(calls).add_done_callback(resume_requests)
        else:
            self._handler.answer_calls(calls)
            resume_requests()

    def _answer_in_thread(self, calls: list[PredictCall]) -> asyncio.Future[None]:
        return asyncio.get_running_loop().run_in_executor(self._executor, self._handler.answer_calls, calls)


class Scheduler:
    """Runs the methods of `service` for the event loop, each in the thread that it belongs to."""

    def __init__(self, service: Service, config: SchedulerConfig) -> None:
        self._service = service
        self._config = config
        self._learning_executor = ThreadPoolExecutor(1, "sail-learn")
        self._batcher = PredictionBatcher(service.predictions, config)
        self._shared_tasks: dict[str, asyncio.Future[Any]] = {}

    def run_in_learning_thread(self, function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._learning_executor, function, *arguments)

    async def predict(self, body: bytes, idempotency_key: str | None) -> bytes:
        """Return the response to a `/predict`. The first request for an interval waits for a fit."""
        service = self._service
        if not service.state.served.engine.keeps_intervals_ready and INTERVAL_FIELD.search(body):
            await asyncio.shield(
                self.share_task("intervals", lambda: self.run_in_learning_thread(service.prepare_intervals))
            )
        return await self._batcher.predict(PredictCall(body, idempotency_key))

    async def refresh_status(self, is_learning: bool) -> None:
        """Refresh the scores. While the model `is_learning`, wait for that only briefly."""
        task = self.share_task("status", lambda: self.run_in_learning_thread(self._service.refresh_status))
        await asyncio.wait([task], timeout=self._config.status_timeout_seconds if is_learning else None)

    def share_task(self, name: str, start_task: Callable[[], Awaitable[T]]) -> asyncio.Future[T]:
        """Return the running task of this `name`, or start one, so that repeated requests cannot pile up."""
        if name not in self._shared_tasks or self._shared_tasks[name].done():
            self._shared_tasks[name] = asyncio.ensure_future(start_task())
        return self._shared_tasks[name]

    @asynccontextmanager
    async def run_lifespan(self, app: object) -> AsyncIterator[None]:
        """Do the periodic work while `app` runs, and save a checkpoint when it stops."""
        maintenance = asyncio.create_task(self._run_maintenance())
        yield
        maintenance.cancel()
        self._batcher.shut_down()
        await self.run_in_learning_thread(self._service.checkpoints.try_save_changes)
        self._learning_executor.shutdown()

    async def _run_maintenance(self) -> None:
        service = self._service
        while True:
            await asyncio.sleep(self._config.maintenance_seconds)
            if service.state.served.model.label_window is not None:
                await self.run_in_learning_thread(service.try_close_label_windows)
            if service.checkpoints.is_due:
                await self.run_in_learning_thread(service.checkpoints.try_save_changes)
