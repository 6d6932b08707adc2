"""Wakes threads that changed without the bot. Its cost does not grow with the number of idle threads."""

import json
import time
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial

from bot.backends.selection import Backends
from bot.console.client import TURN_KEY, ConsoleClient
from bot.console.errors import ConsoleError
from bot.runtime.dispatcher import JobDispatcher
from bot.runtime.timing import Timing
from bot.worker.paused_sessions import PausedSessionScanner
from storage.database import Database
from storage.states import SessionState
from storage.transaction import Transaction

_NEWEST_RUN_NAME = "newest run"
_NEWEST_RUN_SEEN_NAME = "newest run seen"
_SCHEDULED_RUNS_NAME = "scheduled runs"
# A run may be listed this many seconds after one that was created later.
_LISTING_DELAY = 5
# Run timestamps are whole seconds.
_SETTLING_TIME = _LISTING_DELAY + 1
_PAGE_SIZE = 500


@dataclass(frozen=True)
class ConsolePoller:
    timing: Timing
    db: Database
    console: ConsoleClient
    dispatcher: JobDispatcher
    backends: Backends
    scanner: PausedSessionScanner

    async def poll_console(self) -> None:
        failure = None
        try:
            for state in (SessionState.REQUIRES_ACTION, SessionState.BUDGET_PAUSED):
                await self.scanner.advance_scan(state)
        except ConsoleError as error:
            # The list of runs is another route, and may still work.
            failure = error
        if self.backends.default.supports_run_listing:
            await self._poll_external_runs()
        if failure:
            raise failure

    async def _poll_external_runs(self) -> None:
        """Find reminders, and turns that were started in the dashboard."""
        stored_time, seen_at = await self.db.run(
            lambda tx: (tx.key_values.get(_NEWEST_RUN_NAME), tx.key_values.get(_NEWEST_RUN_SEEN_NAME))
        )
        # Once no delayed run can appear, the position passes the newest run, or every poll would list
        # the end of the last burst again.
        is_settled = seen_at is not None and time.time() - float(seen_at) >= _SETTLING_TIME
        newest_time = since = float(stored_time or time.time() - self.timing.backfill_threshold)
        # A scheduled run is old by the time that it starts, so it is detected by leaving this list.
        # The list is read first, or a run that starts between the two reads would be in neither.
        scheduled = {run.id: run.conversation_id async for run in self.console.list_runs(status="scheduled")}
        session_ids: dict[str, str | None] = {}
        async with aclosing(self.console.list_runs()) as runs:
            async for run in runs:
                if run.created_at < since - _LISTING_DELAY:
                    break
                offset = _SETTLING_TIME if is_settled and run.created_at == since else 0
                newest_time = max(newest_time, run.created_at + offset)
                if run.status != "scheduled" and TURN_KEY not in (run.metadata or {}):
                    session_ids[run.id] = run.conversation_id
        previous = json.loads(await self.db.run(lambda tx: tx.key_values.get(_SCHEDULED_RUNS_NAME) or "{}"))
        session_ids |= {
            run_id: session_id for run_id, session_id in previous.items() if run_id not in scheduled
        }

        def find_thread_keys(page: set[str], tx: Transaction) -> list[str]:
            unknown_ids = page - tx.turns.filter_known_runs(page)
            return list(
                tx.threads.get_keys_by_session({session_ids[each] or "" for each in unknown_ids}).values()
            )

        def store_position(tx: Transaction) -> None:
            tx.key_values.swap_value(_NEWEST_RUN_NAME, str(newest_time))
            if newest_time != since or seen_at is None:
                tx.key_values.swap_value(_NEWEST_RUN_SEEN_NAME, str(time.time()))
            tx.key_values.swap_value(_SCHEDULED_RUNS_NAME, json.dumps(scheduled))

        run_ids = list(session_ids)
        for start in range(0, len(run_ids), _PAGE_SIZE):
            keys = await self.db.run(partial(find_thread_keys, set(run_ids[start : start + _PAGE_SIZE])))
            await self.dispatcher.request_reconciliation(keys)
        await self.db.run(store_position)
