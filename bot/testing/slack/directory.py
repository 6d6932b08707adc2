"""The workspace's users, channels and files."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from bot.testing.slack.delivery import Delivery
from bot.testing.slack.model import Channel, StoredFile, Upload
from bot.testing.slack.wire import APP, BOT_ID, BOT_USER, ORG, TEAM, Json, SlackError, is_loopback, require


class Directory(Delivery):
    def __init__(self) -> None:
        super().__init__()
        self.users: dict[str, Json] = {}
        self.channels: dict[str, Channel] = {}
        self.groups: dict[str, list[str]] = {}
        self.group_handles: dict[str, str] = {}
        self.group_teams: dict[str, str] = {}
        self.disabled_groups: set[str] = set()
        self.suggested_prompts: dict[str, list[Json]] = {}
        # Set for an organization-wide install: the workspaces that it is granted.
        self.granted_teams: list[str] | None = None
        # The admins of each workspace. `users.info` shows only the role in a user's own `team_id`.
        self.team_admins: dict[str, set[str]] = {}
        self.unsubscribed_events: set[str] = set()
        self.bot_id = BOT_ID
        self.app_ids_by_bot = {BOT_ID: APP}
        self.files: dict[str, StoredFile] = {}
        self.unfinished_uploads: dict[str, Upload] = {}
        self.uploads: list[Upload] = []
        self._dms: dict[str, str] = {}

        self.add_channel("C1", "general")
        self.add_channel("C2", "random")
        self.add_user(BOT_USER, "agent", is_bot=True)
        self.add_user("U1", "Ada")
        self.add_user("U2", "Ben")
        self.add_user("U3", "Cleo")
        self.add_user("UADMIN", "Dana", is_admin=True)
        self.add_user("UGUEST", "Gus", is_restricted=True)
        self.add_user("UEXT", "Xena", channels=(), team_id="T2", is_stranger=True)
        self.add_channel("CPRIV", "private", kind="group", members=["U1", "U2", BOT_USER])
        self.add_channel("CEXT", "partners", is_ext_shared=True)
        for user in ("U1", "U2", "UADMIN"):
            self.add_channel(f"D{user[1:]}", kind="im", members=[user, BOT_USER])

    def add_user(
        self, id: str, name: str = "", channels: Iterable[str] = ("C1", "C2"), **fields: Any
    ) -> Json:
        """`fields` go into what users.info returns."""
        profile = {"display_name": name or id, "real_name": name or id}
        self.users[id] = {
            "id": id,
            "team_id": TEAM,
            "deleted": False,
            "is_bot": False,
            "profile": profile,
        } | fields
        for channel in channels:
            self.channels[channel].members.add(id)
        return self.users[id]

    def add_channel(
        self,
        id: str,
        name: str = "",
        kind: str = "channel",
        members: Iterable[str] | None = None,
        is_ext_shared: bool = False,
    ) -> Channel:
        """`members` defaults to every eligible user, including the bot."""
        if members is None:
            members = (user for user in self.users if is_ext_shared or not self.is_external_user(user))
        channel = self.channels[id] = Channel(
            id, name or id.lower(), kind, set(members), False, is_ext_shared
        )
        if kind == "im":
            self._dms |= dict.fromkeys(channel.members - {BOT_USER}, id)
        return channel

    def install_in_org(self, *teams: str) -> None:
        """Move the workspace into an organization, and replace the install with one for `teams`."""
        self.granted_teams, self.bot_id = list(teams), "BORG"
        self.app_ids_by_bot[self.bot_id] = APP
        for id in self.users:
            if not self.is_external_user(id):
                self.set_user_teams(id, TEAM)

    def set_user_teams(self, user: str, *teams: str, **org_roles: bool) -> None:
        enterprise_user = {"id": user, "enterprise_id": ORG, "teams": list(teams), **org_roles}
        self.users[user] |= {"team_id": teams[0], "enterprise_user": enterprise_user}

    def get_user_teams(self, user: str) -> list[str]:
        return list(self.users[user].get("enterprise_user", {}).get("teams") or [self.get_team_id(user)])

    def select_team(self, args: Json) -> str:
        """Return the workspace of a method that an organization's token must name one for."""
        if self.granted_teams is None:
            return TEAM
        require(args.get("team_id"), "missing_argument")
        require(args["team_id"] in self.granted_teams, "team_access_not_granted")
        return str(args["team_id"])

    def get_channel_team(self, channel_id: object, user: str | None = None) -> str:
        """An event from a channel in several workspaces carries any of them, here its author's."""
        channel = self.channels.get(str(channel_id))
        user_teams = (
            self.get_user_teams(user)
            if user in self.users and user and not self.is_external_user(user)
            else []
        )
        teams = channel.teams if channel and channel.kind != "im" else user_teams or [TEAM]
        return (
            TEAM
            if self.granted_teams is None
            else next((each for each in user_teams if each in teams), teams[0])
        )

    def is_granted(self, channel: Channel) -> bool:
        return self.granted_teams is None or any(team in self.granted_teams for team in channel.teams)

    def get_dm(self, user: str) -> Channel:
        """Return the DM between `user` and the bot, creating it if necessary."""
        if user in self._dms:
            return self.channels[self._dms[user]]
        return self.add_channel(self.generate_id("D"), kind="im", members=[user, BOT_USER])

    def get_team_id(self, user: str | None) -> str:
        return str(self.users.get(user or "", {}).get("team_id", TEAM))

    def is_external_user(self, user: str) -> bool:
        return self.get_team_id(user) != TEAM and "enterprise_user" not in self.users[user]

    def get_visible_channel(self, id: str | None) -> Channel:
        """A private conversation of which the bot is not a member raises `channel_not_found`."""
        channel = self.channels.get(id or "")
        if not channel or (channel.kind != "channel" and BOT_USER not in channel.members):
            raise SlackError("channel_not_found")
        require(self.is_granted(channel), "team_access_not_granted")
        return channel

    def get_joined_channel(self, id: str | None) -> Channel:
        channel = self.get_visible_channel(id)
        require(BOT_USER in channel.members, "not_in_channel")
        return channel

    def get_writable_channel(self, id: str | None) -> Channel:
        channel = self.get_joined_channel(id)
        require(not channel.is_archived, "is_archived")
        return channel

    def add_file(
        self,
        name: str,
        content: bytes,
        mimetype: str = "text/plain",
        redirect: str | None = None,
        **overrides: Any,
    ) -> Json:
        """Return the message's file object: a stub if `file_access` or `mode` hides its fields."""
        if redirect and not is_loopback(redirect):
            raise ValueError(f"A download may redirect to loopback only, not to {redirect}")
        id = overrides.pop("id", None) or self.generate_id("F")
        needs_lookup = overrides.pop("file_access", None) == "check_file_info"
        directory, path = f"{self.url}/files-pri/{id}", quote(name, safe="")
        info = {
            "id": id,
            "name": name,
            "mimetype": mimetype,
            "size": len(content),
            "mode": "hosted",
            "is_external": False,
            "url_private": f"{directory}/{path}",
            "url_private_download": f"{directory}/download/{path}",
        } | overrides
        if info["mode"] in ("hidden_by_limit", "tombstone"):
            info = {"id": id, "mode": info["mode"]}
        self.files[id] = StoredFile(info, content, redirect)
        return {"id": id, "file_access": "check_file_info"} if needs_lookup else info
