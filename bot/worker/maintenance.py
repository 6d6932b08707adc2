"""Periodic work that belongs to no thread: the sweep, retention and gauges."""

import asyncio
import time
from dataclasses import dataclass

from bot import metrics
from bot.deletion.audit_retention import AuditRetention
from bot.deletion.session_deletion import DeletionRequest, SessionDeleter
from bot.runtime.dispatcher import JobDispatcher
from bot.settings import Settings
from storage.database import Database

_DAY = 86_400
_CONCURRENT_DELETIONS = 20
_MAX_DELETIONS_PER_RUN = 2_000


@dataclass(frozen=True)
class Maintenance:
    settings: Settings
    db: Database
    dispatcher: JobDispatcher
    deleter: SessionDeleter
    audit_retention: AuditRetention

    async def sweep_due_work(self, until: float | None = None) -> None:
        """Wake whatever is due: retries, and work whose wake-up was lost."""
        keys, request_ids = await self.db.run(
            lambda tx: tx.threads.take_due(until or time.time(), self.dispatcher.running_keys)
        )
        for key in keys:
            self.dispatcher.wake_thread(key)
        for request_id in request_ids:
            self.dispatcher.wake_request(request_id)

    async def apply_retention(self) -> None:
        await self.db.run(lambda tx: tx.erasure.prune_old_rows())
        await self.audit_retention.erase_old_details()
        if days := self.settings.bot_retention_days:
            request = DeletionRequest("retention", if_idle_since=time.time() - days * _DAY)
            idle = await self.db.run(
                lambda tx: tx.threads.list_idle_sessions(request.if_idle_since, _MAX_DELETIONS_PER_RUN)
            )
            for start in range(0, len(idle), _CONCURRENT_DELETIONS):
                batch = idle[start : start + _CONCURRENT_DELETIONS]
                await asyncio.gather(
                    *(self.deleter.request_deletion(key, session_id, request) for key, session_id in batch)
                )

    async def update_gauges(self) -> None:
        metrics.backlog.set(await self.db.run(lambda tx: tx.messages.count_queued()))
        metrics.open_approvals.set(await self.db.run(lambda tx: tx.actions.count_open()))
