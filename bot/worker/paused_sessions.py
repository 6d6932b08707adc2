"""Finds paused sessions that changed, by scanning the Console's session list a few pages per poll."""

from dataclasses import dataclass

from pydantic import BaseModel

from bot.console.client import ConsoleClient
from bot.console.errors import ConsoleRefusalError
from bot.console.models import Session
from bot.runtime.dispatcher import JobDispatcher
from storage.database import Database
from storage.repositories.threads import PausedSession
from storage.states import SessionState

_MAX_PAGES_PER_POLL = 5


class _ScanPosition(BaseModel):
    """Stored between polls, because any replica may run the next one."""

    cursor: str | None = None
    # The sessions that were paused when the scan began, and that no page has listed yet.
    unlisted_ids: set[str] = set()


@dataclass(frozen=True)
class PausedSessionScanner:
    db: Database
    console: ConsoleClient
    dispatcher: JobDispatcher

    async def advance_scan(self, state: SessionState) -> None:
        name = f"{state.value} scan"
        paused, stored_json = await self.db.run(
            lambda tx: (tx.threads.list_paused(state), tx.key_values.get(name))
        )
        position = _ScanPosition.model_validate_json(stored_json or "{}")

        async def store_position(new_json: str) -> None:
            if new_json != (stored_json or ""):
                await self.db.run(lambda tx: tx.key_values.swap_value(name, new_json))

        if not paused:
            await store_position("")
            return
        try:
            listed, cursor = await self._fetch_pages(state, position.cursor)
        except ConsoleRefusalError:
            # The Console may no longer accept the stored cursor.
            await store_position("")
            raise
        candidate_ids = position.unlisted_ids if position.cursor else {each.session_id for each in paused}
        unlisted_ids = candidate_ids - listed.keys()

        def has_changed(stored: PausedSession) -> bool:
            if not (session := listed.get(stored.session_id)):
                # Only a complete scan shows that a session has left the list.
                return not cursor and stored.session_id in unlisted_ids
            return session.last_event_seq > stored.observed_event_seq or (session.changed_at or 0) > (
                stored.observed_updated_at or 0
            )

        await self.dispatcher.request_reconciliation(
            [each.thread_key for each in paused if has_changed(each)]
        )
        await store_position(
            _ScanPosition(cursor=cursor, unlisted_ids=unlisted_ids).model_dump_json() if cursor else ""
        )

    async def _fetch_pages(
        self, state: SessionState, cursor: str | None
    ) -> tuple[dict[str, Session], str | None]:
        """Return the sessions by id, and the next cursor, which is None at the end of the list."""
        sessions: dict[str, Session] = {}
        for _ in range(_MAX_PAGES_PER_POLL):
            page = await self.console.fetch_session_page(state.value, cursor)
            sessions |= {session.id: session for session in page.data}
            if not (cursor := page.next_cursor):
                break
        return sessions, cursor
