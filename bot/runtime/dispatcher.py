"""Wakes workers. A wake-up is only an optimization: the database records what is due."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from storage.database import Database
from storage.locked_thread import LeaseGrant, LockedThread
from storage.transaction import Transaction


@dataclass
class JobDispatcher:
    db: Database
    # Passes a job's name to the scheduler. `bot.jobs.Jobs` sets it, and runs the job in `_run_job`.
    # Until then, the first sweep finds what is due.
    wake: Callable[[str], None] = lambda _: None
    is_stopping: bool = False
    # The threads that have a worker in this process.
    running_keys: set[str] = field(default_factory=set)
    # The leases that were acquired for workers that are about to start.
    _grants: dict[str, LeaseGrant] = field(default_factory=dict)

    def schedule_thread(self, locked: LockedThread) -> LeaseGrant | None:
        """Call last in the transaction, and pass the result to `wake_thread` after the commit.

        Without replicas the worker starts in this process, so its lease can share the commit.
        """
        can_acquire = locked.is_unattended and not self.db.is_shared
        locked.mark_due()
        return locked.acquire_lease() if can_acquire else None

    def wake_thread(self, key: str, grant: LeaseGrant | None = None) -> None:
        if grant:
            self._grants[key] = grant
        self.wake(f"thread {key}")

    def wake_request(self, request_id: str) -> None:
        self.wake(f"request {request_id}")

    async def request_reconciliation(self, keys: Collection[str]) -> None:
        if keys:
            await self.db.run(lambda tx: tx.threads.request_reconciliation(keys))
        for key in keys:
            self.wake_thread(key)

    async def acquire_lease(self, key: str) -> LeaseGrant | None:
        """Return None if the thread is not due."""

        def acquire_if_due(tx: Transaction) -> LeaseGrant | None:
            locked = tx.threads.lock(key)
            return locked.acquire_lease() if locked and locked.schedule.due_at is not None else None

        grant = self._grants.pop(key, None)
        if not grant and (grant := await self.db.run(acquire_if_due)):
            # A grant that was made in the meantime has an older epoch.
            self._grants.pop(key, None)
        return grant
