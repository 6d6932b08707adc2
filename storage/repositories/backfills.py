"""Requests to read Slack's history for missed messages, and the time from which any can be missing."""

import time

from storage.records import Request
from storage.repositories.base import Repository
from storage.repositories.key_values import KeyValues
from storage.repositories.requests import Requests

OPERATION = "catch_up"
LAST_ONLINE_NAME = "heard at"
# Deduplication records last longer than this.
_MAX_AGE = 3 * 86_400
# A socket can be disconnected for this many seconds before that is detected.
_DETECTION_DELAY = 30


class Backfills(Repository):
    def get_last_online_time(self) -> float | None:
        return float(value) if (value := KeyValues(self._connection).get(LAST_ONLINE_NAME)) else None

    def swap_last_online_time(self, now: float) -> float:
        """Return the previous value, or `now` if there was none."""
        return float(KeyValues(self._connection).swap_value(LAST_ONLINE_NAME, str(now)) or now)

    def add_for_thread(self, thread_key: str, since_ts: str) -> None:
        since_ts = max(since_ts, f"{time.time() - _MAX_AGE:.6f}")
        request = Request(
            id=f"{OPERATION} {thread_key} rebuilt", operation=OPERATION, target=thread_key, text=since_ts
        )
        Requests(self._connection).add(request, due_at=time.time())

    def add_for_workspace(self, since: float, due_at: float | None = None) -> None:
        """Extend a request that has not started, if there is one, so that slow backfills cannot pile up."""
        requests, since_ts = (
            Requests(self._connection),
            f"{max(since - _DETECTION_DELAY, time.time() - _MAX_AGE):.6f}",
        )
        if unstarted := next((request for request in self.list_for_workspace() if not request.form), None):
            requests.update(unstarted, text=min(unstarted.text, since_ts))
        else:
            requests.add(
                Request(id=f"{OPERATION} {since_ts}", operation=OPERATION, text=since_ts),
                due_at or time.time(),
            )

    def list_for_workspace(self) -> list[Request]:
        """Return the unfinished requests, oldest first."""
        return [
            request for request in Requests(self._connection).lock_pending(OPERATION) if not request.target
        ]
