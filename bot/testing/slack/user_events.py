"""User actions that produce events. Each method returns after the ack or the last retry."""

import asyncio
from typing import Any

from bot.testing.slack.model import Ack, Message
from bot.testing.slack.wire import APP, BOT_USER, TEAM, Json
from bot.testing.slack.workspace import Workspace


class UserEvents(Workspace):
    async def send_message(
        self,
        text: str,
        user: str | None = "U1",
        channel: str = "C1",
        thread: Message | str | None = None,
        deliver: bool = True,
        **extra: Any,
    ) -> Message:
        """A `thread` given as a message also sets the channel. An extra field set to None is left out."""
        if isinstance(thread, Message):
            channel, thread = thread.channel, thread.root_ts
        if extra.get("files"):
            extra.setdefault("subtype", "file_share")
        else:
            extra.setdefault("team", self.get_team_id(user))
        if extra.get("bot_id") and user == "U1":
            # The default user is human, and must not be the author of another app's message.
            user = None
            extra.setdefault("subtype", "bot_message")
        message = self._store_user_message(
            {"channel": channel, "thread_ts": thread, "user": user, "text": text} | extra
        )
        message.envelopes = self._build_envelopes(
            self.build_message_event(message), *self._build_mention_events(message)
        )
        if deliver:
            message.acked = await self._deliver_all(message.envelopes)
        return message

    async def invite_bot(self, mention: Message) -> None:
        """Accept Slack's offer to add the bot to the channel of `mention`. No `message` event follows."""
        self.channels[mention.channel].members.add(BOT_USER)
        await self._deliver_all(self._build_envelopes(*self._build_mention_events(mention)))

    async def redeliver(self, message: Message) -> Message:
        """Sends the message's events again, as a retry."""
        message.acked = await self._deliver_all(message.envelopes, first_attempt=1)
        return message

    async def edit_message(self, message: Message, text: str) -> Message:
        """With the text unchanged, this is the event of a link's preview appearing."""
        before, mentions = self.serialize_message(message), []
        if text != message.text:
            message.text = text
            message.extra["edited"] = {"user": message.user, "ts": self.generate_ts()}
            message.record_change()
            self.notify_change()
            mentions = self._build_mention_events(message)
        message.acked = await self._deliver_all(
            self._build_envelopes(self.build_change_event(message, before), *mentions)
        )
        return message

    async def delete_message(self, message: Message) -> Message:
        message.acked = await self._deliver_all(self._build_envelopes(self.discard_message(message)))
        return message

    async def send_event(self, event: Json, **envelope: Any) -> Ack:
        """Delivers the event as it is. A new post also enters history, so that it can be answered."""
        is_post = (
            event.get("type") in ("message", "app_mention") and "ts" in event and not event.get("hidden")
        )
        if (
            is_post
            and event.get("channel") in self.channels
            and (event["channel"], event["ts"]) not in self.messages
        ):
            self._store_user_message(
                {k: v for k, v in event.items() if k not in ("type", "channel_type", "event_ts")}
            )
        return await self.deliver_event(self.build_envelope(event) | envelope)

    async def send_rate_limit_notice(self, minute: int) -> Ack:
        """Send the notice that replaces the events of `minute` after the hourly event limit."""
        notice = {
            "type": "app_rate_limited",
            "team_id": TEAM,
            "api_app_id": APP,
            "minute_rate_limited": minute,
        }
        return await self.deliver_event(notice)

    async def change_channel_id(self, old_id: str, new_id: str, deliver: bool = True) -> Json:
        """Give a channel a new id, as sharing a private one does. Return the event."""
        self.channels[new_id] = channel = self.channels.pop(old_id)
        channel.id, self.roots[new_id] = new_id, self.roots.pop(old_id, {})
        tables: tuple[dict[tuple[str, str], Any], ...] = (self.messages, self.threads, self.sessions)
        for table in tables:
            for key in [key for key in table if key[0] == old_id]:
                table[new_id, key[1]] = table.pop(key)
        for (channel_id, _), message in self.messages.items():
            message.channel = channel_id
        event = {"type": "channel_id_changed", "old_channel_id": old_id, "new_channel_id": new_id}
        if deliver:
            await self.send_event(event)
        return event

    async def change_user(self, user: str, deliver: bool = True, **fields: Any) -> None:
        """Change what users.info returns. `deleted=True` deactivates the account."""
        self.users[user] |= fields
        if deliver:
            await self.send_event({"type": "user_change", "user": dict(self.users[user])})

    async def change_group(self, group: str, members: list[str], deliver: bool = True) -> None:
        before, self.groups[group] = set(self.groups[group]), members
        changes = {
            "added_users": sorted(set(members) - before),
            "removed_users": sorted(before - set(members)),
        }
        if deliver:
            await self.send_event({"type": "subteam_members_changed", "subteam_id": group, **changes})

    async def change_granted_teams(self, *teams: str) -> None:
        before, self.granted_teams = set(self.granted_teams or ()), list(teams)
        for kind, changed in (("granted", set(teams) - before), ("revoked", before - set(teams))):
            if changed:
                await self.send_event({"type": f"team_access_{kind}", "team_ids": sorted(changed)})

    async def open_home(self, user: str = "U1", tab: str = "home") -> Ack:
        event = {"type": "app_home_opened", "user": user, "channel": self.get_dm(user).id, "tab": tab}
        return await self.send_event(event | {"event_ts": self.generate_ts()})

    async def press_stop(self, channel: str, thread: Message | str, user: str = "U1") -> Ack:
        """Slack stops the thread's streams itself, but leaves the status to the app."""
        root = thread if isinstance(thread, Message) else self.messages[channel, thread]
        if self.get_status(root) != "processing":
            raise LookupError(f"There is no Stop button while the status is {self.get_status(root)}")
        streams = [reply for reply in self.get_bot_replies(root) if reply.streaming]
        for reply in streams:
            self.end_stream(reply, "stopped_by_user")
        return await self.send_event(
            {
                "type": "agent_session_stopped",
                "channel": channel,
                "thread_ts": root.root_ts,
                "user": user,
                "event_ts": self.generate_ts(),
                "streaming_message_ts": [reply.ts for reply in streams],
            }
        )

    def _store_user_message(self, fields: Json) -> Message:
        ts = fields.pop("ts", None) or self.generate_ts()
        thread_ts = fields.pop("thread_ts", None)
        message = Message(
            fields.pop("channel"),
            ts,
            thread_ts=None if thread_ts == ts else thread_ts,
            user=fields.pop("user", None),
            text=fields.pop("text", ""),
            blocks=fields.pop("blocks", None) or [],
            files=fields.pop("files", None) or [],
            metadata=fields.pop("metadata", None),
            extra=fields,
        )
        return self.store_message(message)

    def _build_mention_events(self, message: Message) -> list[Json]:
        if f"<@{BOT_USER}>" not in message.text or self.channels[message.channel].kind == "im":
            return []
        event = self.build_message_event(message) | {"type": "app_mention"}
        del event["channel_type"]
        return [event]

    def _build_envelopes(self, *events: Json) -> list[Json]:
        return [self.build_envelope(event) for event in events if self.is_delivered_to_bot(event)]

    async def _deliver_all(self, envelopes: list[Json], first_attempt: int = 0) -> bool:
        acks = await asyncio.gather(*(self.deliver_event(envelope, first_attempt) for envelope in envelopes))
        return bool(acks) and all(ack.ok for ack in acks)
