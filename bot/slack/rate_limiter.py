"""Tracks Slack's rate limits, so that best-effort calls never use the quota that required calls need."""

import asyncio
import time
from collections import defaultdict
from dataclasses import dataclass, field

# Slack's documented minimum limits, for the methods that have best-effort calls or a cheaper alternative.
CALLS_PER_MINUTE = {
    "chat.startStream": 20,
    "chat.stopStream": 20,
    "chat.appendStream": 100,
    "chat.update": 50,
    "chat.postMessage": 300,
    "agents.sessions.setStatus": 50,
    "conversations.history": 50,
    "conversations.replies": 50,
    "reactions.add": 50,
    "reactions.remove": 20,
    "usergroups.list": 20,
    "users.info": 100,
}
# Quota kept for unreserved calls, such as card updates and crash recovery.
_HEADROOM_FRACTION = 0.1
_POLL_INTERVAL = 2
# Posts that are kept for the final answers of running turns, in a workspace and in seconds of a channel.
_FINAL_POST_RESERVE = 100
_SPARE_POST_INTERVAL = 2


@dataclass
class _Quota:
    per_minute: int
    used: float = 0
    reserved: int = 0
    updated_at: float = field(default_factory=time.monotonic)


class RateLimiter:
    def __init__(self) -> None:
        # Replicas share the workspace's limits, so each uses an equal fraction.
        self.replica_count = 1
        self._quotas = {method: _Quota(limit) for method, limit in CALLS_PER_MINUTE.items()}
        self._blocked_until: dict[str, float] = {}
        self._waiter_locks: defaultdict[tuple[str, ...], asyncio.Lock] = defaultdict(asyncio.Lock)

    def get_remaining_quota(self, method: str) -> float:
        """Return the number of best-effort calls to `method` that are currently allowed."""
        if self.get_retry_delay(method):
            return 0
        quota = self._refill_quota(method)
        return quota.per_minute * (1 - _HEADROOM_FRACTION) / self.replica_count - quota.used - quota.reserved

    def reserve_calls(self, *methods: str) -> "Reservation | None":
        """Reserve one call for each of `methods` atomically. Return None if any lacks quota."""
        if any(self.get_remaining_quota(method) < methods.count(method) for method in methods):
            return None
        return Reservation([(method, self._quotas[method]) for method in methods])

    async def wait_and_reserve(self, *methods: str) -> "Reservation":
        """Wait until `methods` can be reserved. Only the first waiter polls."""
        async with self._waiter_locks[methods]:
            while not (reservation := self.reserve_calls(*methods)):  # noqa: ASYNC110
                await asyncio.sleep(_POLL_INTERVAL)
        return reservation

    def has_spare_posts(self) -> bool:
        return self.get_remaining_quota("chat.postMessage") >= _FINAL_POST_RESERVE / self.replica_count

    def acquire_spare_post(self, channel: str) -> bool:
        """Return whether an optional post to `channel` leaves room for its final answers."""
        if self.get_retry_delay(f"spare {channel}"):
            return False
        self.block_bucket(f"spare {channel}", _SPARE_POST_INTERVAL)
        return True

    def get_reserved_count(self, method: str) -> int:
        return self._quotas[method].reserved

    def record_call(self, method: str) -> None:
        if method in self._quotas:
            quota = self._refill_quota(method)
            # Slack often allows more than its documented limit, so usage is clamped to the limit.
            quota.used = min(quota.used + 1, quota.per_minute / self.replica_count)

    def block_bucket(self, bucket: str, seconds: float) -> None:
        now = time.monotonic()
        self._blocked_until = {name: until for name, until in self._blocked_until.items() if until > now}
        self._blocked_until[bucket] = max(now + seconds, self._blocked_until.get(bucket, 0))

    def get_retry_delay(self, bucket: str) -> float:
        return max(0.0, self._blocked_until.get(bucket, 0) - time.monotonic())

    def _refill_quota(self, method: str) -> _Quota:
        quota, now = self._quotas[method], time.monotonic()
        quota.used = max(
            0.0, quota.used - (now - quota.updated_at) * quota.per_minute / 60 / self.replica_count
        )
        quota.updated_at = now
        return quota


class Reservation:
    """Reserved calls. Release each when it is made, and the remainder when they are no longer needed."""

    def __init__(self, calls: list[tuple[str, _Quota]]) -> None:
        self._calls = calls
        for _, quota in calls:
            quota.reserved += 1

    def release(self, method: str) -> None:
        if call := next((call for call in self._calls if call[0] == method), None):
            self._calls.remove(call)
            call[1].reserved -= 1

    def release_all(self) -> None:
        while self._calls:
            self._calls.pop()[1].reserved -= 1
