"""Distributes jobs across replicas with Procrastinate."""

import asyncio
import contextlib
import math
import time
from collections.abc import Iterator
from typing import Any, Self
from weakref import WeakKeyDictionary

import procrastinate
import structlog
from procrastinate.exceptions import AlreadyEnqueued, ConnectorException
from procrastinate.jobs import Status
from psycopg import AsyncConnection
from psycopg_pool import AsyncConnectionPool
from sqlalchemy import URL

from bot.scheduling.local import LocalScheduler, RunJob
from storage.errors import StorageUnavailableError
from storage.runners.postgres import TIMEOUTS

log = structlog.get_logger()

_MAX_CONCURRENT_JOBS = 5_000
# A job that waits for its name's lock starts only at a poll.
_POLL_INTERVAL = 0.25
_MAX_MISSED_HEARTBEATS = 4
_CHECK_INTERVAL = 0.1


class PostgresScheduler:
    """Use as `async with`. It enqueues jobs, and after `start` also runs them."""

    def __init__(self, url: URL, run_job: RunJob, heartbeat: float) -> None:
        conninfo = url.set(drivername="postgresql").render_as_string(hide_password=False)
        connector = procrastinate.PsycopgConnector(
            pool_factory=_create_pool,
            conninfo=conninfo,
            kwargs=TIMEOUTS,
            configure=_enable_autocommit,
            min_size=1,
            max_size=4,
            timeout=5,
            # The pool's backoff doubles until this timeout, and would delay recovery from a long outage.
            reconnect_timeout=2,
        )
        self._app = procrastinate.App(connector=connector)
        self._task = self._app.task(name="wake", pass_context=True)(self._run_task)
        self._run_job = run_job
        self._heartbeat_interval = heartbeat
        self._grace_period = 0.0
        self._enqueuer = LocalScheduler(self._enqueue_job)
        self._worker_task: asyncio.Task[None] | None = None
        self._finished_ids: list[int | None] = []
        self._expired_ids: list[int | None] = []

    async def __aenter__(self) -> Self:
        with _translate_errors():
            await self._app.open_async()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._app.close_async()

    def start(self) -> None:
        self._worker_task = asyncio.create_task(self._run_worker())

    def wake(self, name: str) -> None:
        self._enqueuer.wake(name)

    async def stop(self, grace_period: float) -> None:
        # Heartbeats stop here, so jobs must finish before other replicas consider this one dead.
        self._grace_period = min(grace_period, self._heartbeat_interval * _MAX_MISSED_HEARTBEATS / 2)
        if self._worker_task:
            self._worker_task.cancel()
            await asyncio.wait([self._worker_task], timeout=self._grace_period + 5)
        await self._enqueuer.stop(1)

    async def count_replicas(self) -> int:
        query = (
            "SELECT count(*) FROM procrastinate_workers WHERE last_heartbeat > now() - "
            "make_interval(secs => %(age)s)"
        )
        with _translate_errors():
            row = await self._app.connector.execute_query_one_async(
                query, age=self._heartbeat_interval * _MAX_MISSED_HEARTBEATS
            )
        return int(row["count"])

    async def recover_stalled_jobs(self) -> None:
        """Delete and re-enqueue the jobs of dead replicas. A retry would fail if a duplicate is queued."""
        manager, stall_timeout = self._app.job_manager, self._heartbeat_interval * _MAX_MISSED_HEARTBEATS
        with _translate_errors():
            for job in await manager.get_stalled_jobs(seconds_since_heartbeat=stall_timeout):
                # Another replica may be doing the same.
                with contextlib.suppress(ConnectorException):
                    await manager.finish_job(job, Status.FAILED, delete_job=True)
                    self.wake(str(job.task_kwargs["name"]))
            await self._delete_finished_jobs()

    async def _delete_finished_jobs(self) -> None:
        """Delete leftover job rows: Procrastinate tries once, and a live replica's jobs never stall."""
        if self._expired_ids:
            query = "DELETE FROM procrastinate_jobs WHERE id = ANY(%(ids)s)"
            await self._app.connector.execute_query_async(query, ids=self._expired_ids)
        self._expired_ids, self._finished_ids = self._finished_ids, []

    async def _run_task(self, context: procrastinate.JobContext, name: str) -> None:
        """Run job `name`. Apply the grace period here: Procrastinate's also applies after a disconnect."""
        job = asyncio.ensure_future(self._run_job(name))
        try:
            await asyncio.shield(job)
        except asyncio.CancelledError:
            await asyncio.wait([job], timeout=self._grace_period)
            if job.cancel():
                await asyncio.wait([job])
                self.wake(name)
        finally:
            self._finished_ids.append(context.job.id)

    async def _enqueue_job(self, name: str) -> None:
        try:
            await self._task.configure(lock=name, queueing_lock=name).defer_async(name=name)
        except AlreadyEnqueued:
            pass
        except ConnectorException as error:
            log.warning("job_enqueue_failed", error=error)

    async def _run_worker(self) -> None:
        """Run Procrastinate's worker, and restart it when it exits after a lost database connection."""
        assert self._worker_task
        while True:
            try:
                await self._app.run_worker_async(
                    concurrency=_MAX_CONCURRENT_JOBS,
                    fetch_job_polling_interval=_POLL_INTERVAL,
                    update_heartbeat_interval=self._heartbeat_interval,
                    stalled_worker_timeout=self._heartbeat_interval * _MAX_MISSED_HEARTBEATS,
                    shutdown_graceful_timeout=0,
                    delete_jobs="always",
                    install_signal_handlers=False,
                )
            except Exception as error:
                log.warning("worker_restarting", error=error)
            # An error during shutdown replaces the `CancelledError`.
            if self._worker_task.cancelling():
                return
            await asyncio.sleep(self._heartbeat_interval / 3)


def _create_pool(**options: Any) -> AsyncConnectionPool:
    """Procrastinate checks a connection before every query, which doubles the round trips under load."""
    checked_at = WeakKeyDictionary[AsyncConnection, float]()

    async def check_connection(connection: AsyncConnection) -> None:
        if time.monotonic() - checked_at.get(connection, -math.inf) > _CHECK_INTERVAL:
            await AsyncConnectionPool.check_connection(connection)
            checked_at[connection] = time.monotonic()

    options["check"] = check_connection
    return AsyncConnectionPool(**options)


async def _enable_autocommit(connection: AsyncConnection) -> None:
    """Enable autocommit, so that a replica suspended before a commit cannot hold a job's lock."""
    await connection.set_autocommit(True)


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except ConnectorException:
        raise StorageUnavailableError("The database does not answer. Check DATABASE_URL.") from None
