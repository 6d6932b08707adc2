"""The scopes that methods and events need, and how often a method may be called."""

import math
import time
from dataclasses import dataclass, field

# The keys are `channel_type`; the values name that type in scopes and event subscriptions.
CONVERSATION_KINDS = {"channel": "channels", "group": "groups", "im": "im", "mpim": "mpim"}
_HISTORY = tuple(f"{kind}:history" for kind in CONVERSATION_KINDS.values())
_READ = tuple(f"{kind}:read" for kind in CONVERSATION_KINDS.values())
_WRITE = ("chat:write",)

# Scopes, then calls a minute. Of several scopes, a call needs the one for its kind of conversation.
_METHODS: dict[str, tuple[tuple[str, ...], int | None]] = {
    "auth.test": ((), None),
    "auth.teams.list": ((), 20),
    "assistant.threads.setSuggestedPrompts": (("assistant:write",), 100),
    "apps.connections.open": ((), 50),
    "chat.postMessage": (_WRITE, 300),
    "chat.update": (_WRITE, 50),
    "chat.delete": (_WRITE, 50),
    "chat.postEphemeral": (_WRITE, 100),
    "chat.getPermalink": ((), None),
    "chat.startStream": (_WRITE, 20),
    "chat.appendStream": (_WRITE, 100),
    "chat.stopStream": (_WRITE, 20),
    "conversations.replies": (_HISTORY, 50),
    "conversations.history": (_HISTORY, 50),
    "conversations.info": (_READ, 50),
    "conversations.members": (_READ, 100),
    "conversations.open": (("im:write",), 50),
    "users.conversations": (_READ, 50),
    "usergroups.list": (("usergroups:read",), 20),
    "bots.info": (("users:read",), 50),
    "users.info": (("users:read",), 100),
    "users.list": (("users:read",), 20),
    "usergroups.users.list": (("usergroups:read",), 20),
    "reactions.add": (("reactions:write",), 50),
    "reactions.remove": (("reactions:write",), 20),
    "views.open": ((), 100),
    "views.update": ((), 100),
    "views.push": ((), 100),
    "views.publish": ((), 100),
    "files.info": (("files:read",), 100),
    "files.getUploadURLExternal": (("files:write",), 100),
    "files.completeUploadExternal": (("files:write",), 100),
    "agents.sessions.setStatus": (_WRITE, 50),
    "agents.sessions.rename": (_WRITE, 50),
}

METHOD_SCOPES = {method: scopes for method, (scopes, _) in _METHODS.items()}
EVENT_SCOPES: dict[str, tuple[str, ...]] = {
    "app_mention": ("app_mentions:read",),
    "app_home_opened": (),
    "subteam_members_changed": ("usergroups:read",),
    "subteam_updated": ("usergroups:read",),
    "team_access_granted": (),
    "team_access_revoked": (),
    "user_change": ("users:read",),
    "channel_id_changed": ("channels:read", "groups:read"),
    "agent_session_stopped": (),
    "app_context_changed": ("assistant:write",),
    "agent_session_title_changed": (),
    **{f"message.{kind}": (f"{kind}:history",) for kind in CONVERSATION_KINDS.values()},
}
SCOPES = frozenset({"commands", "assistant:write", "chat:write.customize", "users:read.email"}).union(
    *METHOD_SCOPES.values(), *EVENT_SCOPES.values()
)


@dataclass(slots=True)
class _Bucket:
    size: int
    per_second: float
    tokens: float
    filled_at: float = field(default_factory=time.monotonic)

    def seconds_to_next_token(self) -> float:
        now = time.monotonic()
        self.tokens = min(self.size, self.tokens + (now - self.filled_at) * self.per_second)
        self.filled_at = now
        return max(0, (1 - self.tokens) / self.per_second)


class RateLimits:
    """Token buckets that hold a minute's quota and refill evenly."""

    def __init__(self) -> None:
        self._buckets: dict[str, _Bucket] = {}

    def acquire_quota(self, method: str, channel: object) -> int:
        """Counts the call and returns 0, or returns how many seconds the caller must wait."""
        buckets = []
        if quota := _METHODS[method][1]:
            buckets.append(self._get_bucket(method, quota, quota / 60))
        if method == "chat.postMessage":
            buckets.append(self._get_bucket(f"{method} {channel}", 10, 1))
        wait = math.ceil(max((bucket.seconds_to_next_token() for bucket in buckets), default=0))
        if not wait:
            for bucket in buckets:
                bucket.tokens -= 1
        return wait

    def _get_bucket(self, key: str, size: int, per_second: float) -> _Bucket:
        return self._buckets.setdefault(key, _Bucket(size, per_second, tokens=size))
