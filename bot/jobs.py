"""Connects the scheduler to the services: what each job's name means, and what runs periodically."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import structlog

from bot.commands.runner import RequestRunner
from bot.deletion.workspaces import WorkspaceTracker
from bot.intake.backfill import Backfiller
from bot.runtime.channel_ids import ChannelIdTracker
from bot.runtime.dispatcher import JobDispatcher
from bot.runtime.errors import is_transient_error
from bot.runtime.policy_store import PolicyStore
from bot.runtime.timing import Timing, poll_with_backoff
from bot.scheduling.local import LocalScheduler
from bot.settings import Settings
from bot.slack.client import SlackClient
from bot.worker.loop import Worker
from bot.worker.maintenance import Maintenance
from bot.worker.poller import ConsolePoller
from storage.database import Database
from storage.errors import StorageUnavailableError
from storage.repositories.requests import LEASE_DURATION

if TYPE_CHECKING:
    from bot.scheduling.postgres import PostgresScheduler

log = structlog.get_logger()

# Job names are stored in PostgreSQL's queue.
_POLL_JOB, _RETENTION_JOB = "watch", "housekeeping"


@dataclass(frozen=True)
class Jobs:
    settings: Settings
    timing: Timing
    db: Database
    slack: SlackClient
    policies: PolicyStore
    dispatcher: JobDispatcher
    channel_ids: ChannelIdTracker
    backfiller: Backfiller
    worker: Worker
    request_runner: RequestRunner
    maintenance: Maintenance
    poller: ConsolePoller
    workspaces: WorkspaceTracker

    @asynccontextmanager
    async def run_scheduler(self, is_receiving: Callable[[], Awaitable[bool]]) -> AsyncIterator[None]:
        """Run all of the bot's work until the block ends, and then finish or hand over what has started."""
        timing = self.timing

        async def record_connectivity() -> None:
            if await is_receiving():
                await self.backfiller.record_connectivity()

        async def wake_job(name: str) -> None:
            self.dispatcher.wake(name)

        periodic: list[tuple[float, Callable[[], Awaitable[None]]]] = [
            (timing.sweep_interval, self.maintenance.sweep_due_work),
            (timing.backfill_threshold / 6, record_connectivity),
            (timing.poll_interval, partial(wake_job, _POLL_JOB)),
            (timing.pause_poll_interval, self.workspaces.sync_workspaces),
            (timing.maintenance_interval, partial(wake_job, _RETENTION_JOB)),
        ]
        if self.settings.bot_policy_file:
            periodic.append((timing.policy_interval, self.policies.reload_policy))
        if self.settings.metrics_port is not None:
            periodic.append((timing.poll_interval, self.maintenance.update_gauges))
        async with AsyncExitStack() as stack:
            if self.db.is_shared:
                shared = await stack.enter_async_context(self._create_shared_scheduler())
                await stack.enter_async_context(self._dispatch_to(shared))
                shared.start()
                periodic.append((timing.poll_interval, self.channel_ids.load_changes))
                periodic.append((timing.heartbeat_interval, partial(self._monitor_replicas, shared)))
            else:
                await stack.enter_async_context(self._dispatch_to(LocalScheduler(self._run_job)))
                # No other process can hold a lease in this database.
                await self.maintenance.sweep_due_work(time.time() + max(LEASE_DURATION, timing.max_backoff))
            for interval, action in periodic:
                stack.callback(asyncio.create_task(_run_periodically(interval, action)).cancel)
            yield

    @asynccontextmanager
    async def run_cli_scheduler(self) -> AsyncIterator[None]:
        """Leave the jobs to a running bot, and run them here once there is none."""
        async with AsyncExitStack() as stack:
            shared = (
                await stack.enter_async_context(self._create_shared_scheduler())
                if self.db.is_shared
                else None
            )
            local = LocalScheduler(self._run_job)

            async def take_over_when_alone() -> None:
                async for _ in poll_with_backoff(0.1):
                    with suppress(StorageUnavailableError):
                        if not await shared.count_replicas() if shared else self.db.take_lock():
                            self.dispatcher.wake = local.wake
                            return

            await stack.enter_async_context(self._dispatch_to(local))
            self.dispatcher.wake = lambda _: None
            stack.callback(asyncio.create_task(take_over_when_alone()).cancel)
            yield

    async def _run_job(self, name: str) -> None:
        kind, _, subject = name.partition(" ")
        jobs: dict[str, Callable[[], Awaitable[None]]] = {
            "thread": partial(self.worker.process_thread, subject),
            "request": partial(self.request_runner.run_request, subject),
            _POLL_JOB: self.poller.poll_console,
            _RETENTION_JOB: self.maintenance.apply_retention,
        }
        await _log_errors(kind, jobs[kind]())

    def _create_shared_scheduler(self) -> "PostgresScheduler":
        # Imported late, because the import is slow and SQLite does not need it.
        from bot.scheduling.postgres import PostgresScheduler

        return PostgresScheduler(self.db.url, self._run_job, self.timing.heartbeat_interval)

    @asynccontextmanager
    async def _dispatch_to(self, scheduler: "LocalScheduler | PostgresScheduler") -> AsyncIterator[None]:
        self.dispatcher.wake = scheduler.wake
        try:
            yield
        finally:
            self.dispatcher.is_stopping = True
            await scheduler.stop(self.timing.shutdown_timeout)

    async def _monitor_replicas(self, scheduler: "PostgresScheduler") -> None:
        replica_count = max(1, await scheduler.count_replicas())
        if replica_count != self.slack.rate_limiter.replica_count:
            log.info("replicas", count=replica_count)
            self.slack.set_replica_count(replica_count)
        await scheduler.recover_stalled_jobs()


async def _run_periodically(interval: float, action: Callable[[], Awaitable[None]]) -> None:
    """Run at once, and then at multiples of `interval`, so that the replicas' wake-ups coincide and merge."""
    while True:
        await _log_errors("periodic", action())
        await asyncio.sleep(interval - math.fmod(time.time(), interval))


async def _log_errors(job: str, work: Awaitable[None]) -> None:
    """What fails here is still due in the database, so it is retried."""
    try:
        await work
    except Exception as error:
        if is_transient_error(error):
            log.warning("delayed", job=job, error=error)
        else:
            log.error("job_failed", job=job, exc_info=error)
