"""Wakes a thread that waits for a run slot or a reservation as soon as a turn in this process frees one.

Each waiter also has a stored retry time, which covers restarts and the turns of other replicas.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from bot.fairness import FairQueue
from bot.runtime.dispatcher import JobDispatcher
from bot.views import notices
from storage.database import Database
from storage.transaction import Transaction


@dataclass(frozen=True)
class Waiters:
    db: Database
    dispatcher: JobDispatcher
    _queues_by_notice: dict[str, FairQueue[str]] = field(
        default_factory=lambda: {notices.CONSOLE_BUSY: FairQueue(), notices.CAP_IS_RESERVED: FairQueue()}
    )
    # A thread keeps its position in its queue during a timed retry, but is not in this meanwhile.
    _notice_by_key: dict[str, str] = field(default_factory=dict)

    def add_thread(self, key: str, user_id: str, notice: str) -> None:
        if notice in self._queues_by_notice:
            self._queues_by_notice[notice].add(user_id, key)
            self._notice_by_key[key] = notice

    def discard_thread(self, key: str) -> None:
        self._notice_by_key.pop(key, None)

    async def offer_run_slot(self) -> None:
        await self._wake_next(notices.CONSOLE_BUSY, FairQueue.pop)

    async def offer_reservation(self, user_id: str) -> None:
        """What `user_id` had reserved counted against the shared caps, and against their own."""
        await self._wake_next(notices.CAP_IS_RESERVED, FairQueue.pop)
        await self._wake_next(notices.CAP_IS_RESERVED, lambda queue: queue.pop_for_user(user_id))

    async def _wake_next(self, notice: str, pop_key: Callable[[FairQueue[str]], str | None]) -> None:
        while key := pop_key(self._queues_by_notice[notice]):
            if self._notice_by_key.get(key) == notice:
                self.discard_thread(key)
                return await self.wake_thread(key)
        return None

    async def wake_thread(self, key: str) -> None:
        def end_delay(tx: Transaction) -> None:
            if (locked := tx.threads.lock(key)) and locked.schedule.retry_at:
                locked.update_schedule(retry_at=time.time())
                locked.mark_due()

        await self.db.run(end_delay)
        self.dispatcher.wake_thread(key)
