"""Listeners for Slack's events, and for its report of dropped ones."""

from dataclasses import dataclass
from typing import Any

from slack_bolt import BoltResponse
from slack_bolt.async_app import AsyncApp

from bot.commands.queue import RequestQueue
from bot.intake.backfill import Backfiller
from bot.intake.receiver import MessageReceiver
from bot.runtime.channel_ids import ChannelIdTracker
from bot.runtime.ephemeral import ReplyTarget
from bot.runtime.installation import Installation
from bot.runtime.message_events import DeliveryInfo
from bot.runtime.policy_store import PolicyStore
from bot.slack.client import Json
from storage.database import Database

MESSAGE_EVENTS = ("message", "app_mention")
# Its value changes with each event about a user group, which tells the other replicas.
GROUP_MARKER_NAME = "groups changed"


@dataclass(frozen=True)
class EventListeners:
    installation: Installation
    channel_ids: ChannelIdTracker
    receiver: MessageReceiver
    backfiller: Backfiller
    queue: RequestQueue
    db: Database
    policies: PolicyStore

    def register(self, app: AsyncApp) -> None:
        async def on_message(body: Json, request: Any) -> None:
            is_retry = request.headers.get("x-slack-retry-num", ["0"])[0] != "0"
            await self.receiver.receive_event(
                body["event"],
                DeliveryInfo(
                    bool(body.get("is_ext_shared_channel")),
                    is_replay=is_retry,
                    team_id=self._get_team_id(body),
                ),
            )

        for event_type in MESSAGE_EVENTS:
            app.event(event_type)(on_message)

        async def on_rate_limit(body: Json, next_: Any) -> BoltResponse | None:
            """It has no inner event, so no listener can match it."""
            if body.get("type") != "app_rate_limited":
                await next_()
                return None
            await self.backfiller.record_dropped_events(body["minute_rate_limited"])
            return BoltResponse(status=200)

        app.use(on_rate_limit)

        @app.event("channel_id_changed")
        async def on_channel_id_changed(event: Json) -> None:
            await self.channel_ids.record_change(event["old_channel_id"], event["new_channel_id"])

        @app.event("user_change")
        async def on_user_change(body: Json, event: Json) -> None:
            user = event["user"]
            self.installation.directory.invalidate_user(user["id"])
            if user.get("deleted"):
                await self.queue.submit_request(
                    body["event_id"], "revoke_access", None, ReplyTarget(), target=user["id"]
                )

        @app.event("app_home_opened")
        async def on_home(body: Json, event: Json) -> None:
            if event.get("tab") == "home":
                await self.queue.submit_request(
                    body["event_id"], "home", event["user"], ReplyTarget(team_id=self._get_team_id(body))
                )
            elif event.get("tab") == "messages" and any(
                each.prompts for each in self.policies.current.agents.values()
            ):
                await self.queue.submit_request(
                    body["event_id"],
                    "prompts",
                    event["user"],
                    ReplyTarget(channel=event["channel"], team_id=self._get_team_id(body)),
                )

        @app.event("subteam_members_changed")
        @app.event("subteam_updated")
        async def on_group_change(body: Json) -> None:
            self.installation.directory.groups.invalidate_cache()
            await self.db.run_with_priority(
                lambda tx: tx.key_values.swap_value(GROUP_MARKER_NAME, body["event_id"])
            )

        @app.event("team_access_granted")
        @app.event("team_access_revoked")
        async def on_workspace_change(body: Json) -> None:
            await self.queue.submit_request(body["event_id"], "sync_workspaces", None, ReplyTarget())

        @app.event("app_context_changed")
        async def on_context_changed() -> None:
            """Only the subscription matters: it makes Slack add `app_context` to direct messages."""

        @app.event("agent_session_stopped")
        async def on_stop(body: Json, event: Json) -> None:
            reply_target = ReplyTarget(
                channel=event["channel"], thread_ts=event["thread_ts"], team_id=self._get_team_id(body)
            )
            key = self.installation.build_thread_key(event["channel"], event["thread_ts"])
            await self.queue.submit_request(body["event_id"], "stop", event["user"], reply_target, target=key)

    def _get_team_id(self, body: Json) -> str:
        """An event from a shared channel can name another organization's workspace."""
        if not self.installation.identity.is_org_install:
            return self.installation.identity.team_id
        candidates = (*(each.get("team_id") for each in body.get("authorizations", ())), body.get("team_id"))
        return next((each for each in candidates if each in self.installation.team_ids), "")
