"""The state of messages, views and agent sessions, with its mutations and queries."""

import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from bot.testing.slack.directory import Directory
from bot.testing.slack.mentions import find_links, find_notified_mentions
from bot.testing.slack.model import AgentSession, Message, ResponseUrl, View
from bot.testing.slack.rules import CONVERSATION_KINDS, EVENT_SCOPES, SCOPES
from bot.testing.slack.wire import APP, BOT_USER, ORG, TEAM, WORKSPACE_URL, Json

Key = tuple[str, str]


class Workspace(Directory):
    def __init__(self, agent_feature: bool, scopes: Iterable[str] | None) -> None:
        super().__init__()
        self.bot_token = "xoxb-fake"
        self.app_token = "xapp-fake"
        self.agent_feature = agent_feature
        self.scopes = set(SCOPES if scopes is None else scopes)
        self.echo = True
        self.stream_lifetime: float = 300
        self.trigger_lifetime: float = 3
        self.notified_mentions: list[str] = []
        self.unfurls: list[str] = []
        self.messages: dict[Key, Message] = {}
        self.roots: defaultdict[str, dict[str, Message]] = defaultdict(dict)
        self.threads: defaultdict[Key, list[Message]] = defaultdict(list)
        self.live_streams: dict[str, Message] = {}
        self.sessions: dict[Key, AgentSession] = {}
        self.modals: defaultdict[str, list[View]] = defaultdict(list)
        self.homes: dict[str, View] = {}
        self.views: dict[str, View] = {}
        self.triggers: dict[str, tuple[str, float]] = {}
        self.used_triggers: set[str] = set()
        self.response_urls: dict[str, ResponseUrl] = {}
        self._ephemerals: defaultdict[str, list[Message]] = defaultdict(list)
        self._last_microsecond = 0

    def get_thread(self, root: Message) -> list[Message]:
        """The root and every reply, given any message of the thread."""
        key = (root.channel, root.root_ts)
        return ([self.messages[key]] if key in self.messages else []) + self.threads.get(key, [])

    def get_bot_replies(self, root: Message) -> list[Message]:
        """The bot's replies in the thread."""
        return [
            reply for reply in self.threads.get((root.channel, root.root_ts), []) if reply.user == BOT_USER
        ]

    def get_root_messages(self, channel: str) -> list[Message]:
        """The channel's top-level messages, oldest first."""
        return list(self.roots[channel].values())

    def get_ephemerals(self, user: str) -> list[Message]:
        return list(self._ephemerals[user])

    def get_modal(self, user: str) -> View | None:
        return self.modals[user][-1] if self.modals[user] else None

    def get_home(self, user: str) -> View | None:
        return self.homes.get(user)

    def get_status(self, root: Message) -> str | None:
        session = self.sessions.get((root.channel, root.root_ts))
        if session and session.status == "processing" and time.monotonic() - session.set_at > 3600:
            return "active"
        return session.status if session else None

    def get_title(self, root: Message) -> str | None:
        session = self.sessions.get((root.channel, root.root_ts))
        return session.title if session else None

    def get_permalink(self, message: Message) -> str:
        link = f"{WORKSPACE_URL}archives/{message.channel}/p{message.ts.replace('.', '')}"
        return f"{link}?thread_ts={message.thread_ts}&cid={message.channel}" if message.thread_ts else link

    def expire_stream(self, ts: str) -> None:
        self.end_stream(self.live_streams[ts], "expired", status="active")

    def end_stream(self, message: Message, end_reason: str, status: str | None = None) -> None:
        assert message.stream and message.stream.expiry
        del self.live_streams[message.ts]
        message.stream.end = end_reason
        message.stream.expiry.cancel()
        if status:
            self.set_status(message.channel, message.root_ts, status)
        self.notify_change()

    def set_status(self, channel: str, thread_ts: str, status: str, title: str | None = None) -> None:
        if self.agent_feature:
            session = self.sessions.setdefault((channel, thread_ts), AgentSession(title=title))
            session.status, session.set_at = status, time.monotonic()

    def generate_ts(self) -> str:
        self._last_microsecond = max(self._last_microsecond + 1, time.time_ns() // 1000)
        return "{}.{:06}".format(*divmod(self._last_microsecond, 1_000_000))

    def serialize_message(self, message: Message, all_metadata: bool = True) -> Json:
        """The message as Slack returns it. A root gains a `thread_ts` with its first reply."""
        fields = message.to_wire(all_metadata)
        if replies := self.threads.get((message.channel, message.ts)):
            fields |= {"thread_ts": message.ts, "reply_count": len(replies), "latest_reply": replies[-1].ts}
        return fields

    def store_message(self, message: Message) -> Message:
        if message.ephemeral_user_id:
            self._ephemerals[message.ephemeral_user_id].append(message)
        else:
            self.messages[message.channel, message.ts] = message
            if message.thread_ts:
                self.threads[message.channel, message.thread_ts].append(message)
            else:
                self.roots[message.channel][message.ts] = message
        message.record_change()
        self.notify_change()
        return message

    def discard_message(self, message: Message) -> Json:
        """Deletes the message, and returns the event that says so."""
        key, before = (message.channel, message.ts), self.serialize_message(message)
        if message.streaming:
            self.end_stream(message, "stopped")
        self.notify_change()
        if self.threads.get(key):
            message.user, message.text = "USLACKBOT", "This message was deleted."
            message.blocks, message.files, message.extra = [], [], {"subtype": "tombstone"}
            return self.build_change_event(message, before)
        if message.ephemeral_user_id:
            self._ephemerals[message.ephemeral_user_id] = [
                m for m in self.get_ephemerals(message.ephemeral_user_id) if m is not message
            ]
        elif self.messages.pop(key, None) and message.thread_ts:
            self.threads[message.channel, message.thread_ts].remove(message)
        else:
            self.roots[message.channel].pop(message.ts, None)
        return self._build_hidden_event(
            message, "message_deleted", deleted_ts=message.ts, previous_message=before
        )

    def post_as_bot(self, channel: str, options: Json, **fields: Any) -> Message:
        """`options` are the call's arguments, which control mentions and unfurling."""
        message = self.store_message(
            Message(channel, self.generate_ts(), extra={"bot_id": self.bot_id}, **fields)
        )
        if message.ephemeral_user_id:
            return message
        self.record_mentions(message, options)
        if not message.stream and not (options.get("unfurl_links") is options.get("unfurl_media") is False):
            self.unfurls += find_links(message.text, message.blocks)
        self.echo_event(self.build_message_event(message))
        return message

    def record_bot_update(self, message: Message, before: Json | None, options: Json) -> None:
        """Call after a change. With the message as it was `before`, the change is also an event."""
        message.record_change()
        self.notify_change()
        if not message.ephemeral_user_id:
            self.record_mentions(message, options)
            if before:
                self.echo_event(self.build_change_event(message, before))

    def record_mentions(self, message: Message, options: Json) -> None:
        blocks = message.blocks
        if message.stream:
            blocks = [{"type": "markdown", "text": message.stream.text}, *blocks]
        found = find_notified_mentions(message.text, blocks, bool(options.get("link_names")))
        self.notified_mentions += [token for token in found if token not in message.notified_mentions]
        message.notified_mentions.update(found)

    def build_message_event(self, message: Message) -> Json:
        return self.serialize_message(message) | self._build_event_fields(message.channel, message.ts)

    def build_change_event(self, message: Message, before: Json) -> Json:
        return self._build_hidden_event(
            message, "message_changed", message=self.serialize_message(message), previous_message=before
        )

    def _build_hidden_event(self, subject_message: Message, subtype: str, **fields: Any) -> Json:
        ts = self.generate_ts()
        event = {"type": "message", "subtype": subtype, "hidden": True, "ts": ts}
        return event | fields | self._build_event_fields(subject_message.channel, ts)

    def _build_event_fields(self, channel: str, ts: str) -> Json:
        return {"channel": channel, "channel_type": self.channels[channel].kind, "event_ts": ts}

    def build_envelope(self, event: Json) -> Json:
        channel = self.channels.get(str(event.get("channel")))
        user, is_org_wide = event.get("user"), self.granted_teams is not None
        installation = {
            "team_id": None if is_org_wide else TEAM,
            "enterprise_id": ORG if is_org_wide else None,
            "user_id": BOT_USER,
            "is_bot": True,
            "is_enterprise_install": is_org_wide,
        }
        return {
            "type": "event_callback",
            "team_id": self.get_channel_team(event.get("channel"), user if isinstance(user, str) else None),
            "api_app_id": APP,
            "event_id": self.generate_id("Ev"),
            "event_time": int(time.time()),
            "is_ext_shared_channel": bool(channel and channel.is_ext_shared),
            "authorizations": [installation],
            "event": event,
        }

    def is_delivered_to_bot(self, event: Json) -> bool:
        channel = self.channels[event["channel"]]
        name = f"message.{CONVERSATION_KINDS[channel.kind]}" if event["type"] == "message" else event["type"]
        return (
            BOT_USER in channel.members
            and name not in self.unsubscribed_events
            and self.is_granted(channel)
            and self.scopes.issuperset(EVENT_SCOPES[name])
        )

    def echo_event(self, event: Json) -> None:
        if self.echo and self.is_delivered_to_bot(event):
            self.spawn_task(self.deliver_event(self.build_envelope(event)))
