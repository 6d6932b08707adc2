"""What belongs to one Slack token."""

import time
from dataclasses import dataclass, field

from bot.slack import links
from bot.slack.client import Identity, SlackClient
from bot.slack.directory import UserDirectory
from bot.slack.outbox import LeaseCheck, Outbox
from storage.records import Action, Thread
from storage.repositories import threads


@dataclass
class Installation:
    identity: Identity
    slack: SlackClient
    directory: UserDirectory
    default_agent_key: str
    # The database may have been restored from a backup at any time before this.
    started_at: float = field(default_factory=time.time)
    new_channel_ids: dict[str, str] = field(default_factory=dict)

    @property
    def team_ids(self) -> set[str]:
        """The workspaces that the token reaches."""
        return {client.team_id or self.identity.team_id for client in self.slack.list_workspace_clients()}

    def get_client(self, thread: Thread) -> SlackClient:
        """Return the client whose rate limits are those of the thread's workspace."""
        return self.slack.get_workspace_client(thread.team_id)

    def resolve_channel_id(self, channel_id: str) -> str:
        return self.new_channel_ids.get(channel_id, channel_id)

    def resolve_copies(self, action: Action) -> dict[str, str]:
        """Return the timestamp of each copy of the action's card, by its channel's current id."""
        return {self.resolve_channel_id(channel_id): ts for channel_id, ts in action.copies.items()}

    def build_thread_key(self, channel_id: str, root_ts: str) -> str:
        return threads.build_key(self.identity.team_id, self.resolve_channel_id(channel_id), root_ts)

    def resolve_target(self, target: str) -> str:
        """Return `target`, updated if it is a thread key from before a new channel id or install."""
        match target.split(":"):
            case [team_id, channel_id, root_ts] if team_id in (
                self.identity.team_id,
                self.identity.former_team_id,
            ):
                return self.build_thread_key(channel_id, root_ts)
        return target

    def build_permalink(self, thread: Thread, message_ts: str | None = None) -> str:
        return links.build_permalink(
            self.identity.workspace_url, thread.channel_id, message_ts or thread.root_ts, thread.root_ts
        )

    def create_outbox(self, thread: Thread, check_lease: LeaseCheck, *, is_recovering: bool) -> Outbox:
        return Outbox(
            self.get_client(thread),
            self.identity,
            thread.channel_id,
            thread.root_ts,
            is_recovering=is_recovering,
            check_lease=check_lease,
        )
