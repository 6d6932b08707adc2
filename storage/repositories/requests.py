"""Commands, clicks, forms and internal requests."""

import time
from collections.abc import Collection
from typing import Any

from sqlalchemy import select

from storage import tables
from storage.records import Request
from storage.repositories.base import Repository

# Work that is neither finished nor woken again within this many seconds is handed out again.
LEASE_DURATION = 10
# Slack reports that App Home was opened, but not that it was closed.
_HOME_VIEW_DURATION = 1800

_request = tables.request.c


class Requests(Repository):
    def add(self, request: Request, due_at: float | None = None) -> None:
        """Add `request` unless its id exists. Without `due_at`, the caller wakes it after the commit."""
        if not self.get(request.id):
            self._insert(request.model_copy(update={"due_at": due_at or time.time() + LEASE_DURATION}))

    def get(self, request_id: str) -> Request | None:
        return self._get(Request, request_id)

    def lock(self, request_id: str) -> Request | None:
        """Return None if the request is finished."""
        request = self._get(Request, request_id, locks=True)
        return request if request and request.due_at is not None else None

    def update(self, request: Request, **fields: Any) -> Request:
        return self._update(request, **fields)

    def start_attempt(self, request_id: str) -> Request | None:
        request = self.lock(request_id)
        return self._update(request, attempt_count=request.attempt_count + 1) if request else None

    def postpone_request(self, request_id: str, due_at: float) -> None:
        if request := self.lock(request_id):
            self._update(request, due_at=due_at)

    def finish(self, request_id: str, form_error: str = "") -> None:
        """Erase the request's content. `form_error` is kept for the handler that waits to show it."""
        if request := self.lock(request_id):
            self._update(request, due_at=None, text=form_error, form={}, reply_target={})

    def lock_pending(self, operation: str) -> list[Request]:
        """Return the unfinished requests for `operation`, oldest first."""
        query = tables.request.select().where(_request.due_at.is_not(None), _request.operation == operation)
        return self._list(Request, query.order_by(_request.created_at).with_for_update())

    def has_later(self, operation: str, ts: str) -> bool:
        query = select(_request.id).where(_request.operation == operation, _request.ts > ts)
        return self._connection.scalar(query.limit(1)) is not None

    def queue_home_refreshes(self, user_ids: Collection[str | None] | None) -> None:
        """Redraw App Home for those of `user_ids` (None: everyone) who may still have it open."""
        now = time.time()
        is_recent = _request.created_at > now - _HOME_VIEW_DURATION
        for user_id in set(
            self._list_values(select(_request.user_id).where(is_recent, _request.operation == "home"))
        ):
            if user_ids is None or user_id in user_ids:
                # Changes within one second share a request, which runs when that second is over.
                request = Request(
                    id=f"refresh_home {user_id} {int(now)}", operation="refresh_home", user_id=user_id
                )
                self.add(request, due_at=int(now) + 1)
