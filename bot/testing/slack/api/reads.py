"""Lookups of the installation, conversations and users."""

from decimal import Decimal, InvalidOperation
from typing import Any

from bot.testing.slack.model import Channel, Message
from bot.testing.slack.wire import (
    BOT_USER,
    ORG,
    TEAM,
    WORKSPACE_URL,
    Json,
    SlackError,
    require,
    require_argument,
)
from bot.testing.slack.workspace import Workspace

_KINDS_BY_TYPE = {"public_channel": "channel", "private_channel": "group", "im": "im", "mpim": "mpim"}


def auth_test(slack: Workspace, args: Json) -> Json:
    return (
        {
            "url": WORKSPACE_URL,
            "team": "Acme",
            "user": "agent",
            "user_id": BOT_USER,
            "bot_id": slack.bot_id,
        }
        | (
            {"team_id": TEAM, "is_enterprise_install": False}
            if slack.granted_teams is None
            else {"team_id": ORG, "enterprise_id": ORG, "is_enterprise_install": True}
        )
        | ({"enterprise_id": ORG} if "enterprise_user" in slack.users[BOT_USER] else {})
    )


def list_teams(slack: Workspace, args: Json) -> Json:
    page, paging = _paginate([TEAM] if slack.granted_teams is None else slack.granted_teams, args)
    return {
        "teams": [{"id": id, "name": id} for id in page],
        "response_metadata": paging["response_metadata"],
    }


def open_connection(slack: Workspace, args: Json) -> Json:
    return {"url": slack.create_socket_url()}


def list_replies(slack: Workspace, args: Json) -> Json:
    key = (slack.get_joined_channel(args.get("channel")).id, require_argument(args, "ts"))
    require(key in slack.messages, "thread_not_found")
    page, paging = _paginate(_filter_by_range(slack.threads.get(key, []), args), args, default_limit=1000)
    # The root comes first on every page, whatever the range.
    return _serialize_messages(slack, [slack.messages[key], *page], args) | paging


def list_history(slack: Workspace, args: Json) -> Json:
    posts = slack.get_root_messages(slack.get_joined_channel(args.get("channel")).id)
    page, paging = _paginate(_filter_by_range(posts, args)[::-1], args)
    return _serialize_messages(slack, page, args) | paging


def get_channel_info(slack: Workspace, args: Json) -> Json:
    return {"channel": _describe_channel(slack.get_visible_channel(args.get("channel")))}


def list_conversations(slack: Workspace, args: Json) -> Json:
    types = str(args.get("types") or "public_channel").split(",")
    require(_KINDS_BY_TYPE.keys() >= set(types), "invalid_types")
    kinds, team = {_KINDS_BY_TYPE[name] for name in types}, slack.select_team(args)
    joined = [
        channel
        for channel in slack.channels.values()
        if BOT_USER in channel.members
        and channel.kind in kinds
        and team in channel.teams
        and not (channel.is_archived and args.get("exclude_archived"))
    ]
    page, paging = _paginate(joined, args)
    return {"channels": list(map(_describe_channel, page)), "response_metadata": paging["response_metadata"]}


def _describe_channel(channel: Channel) -> Json:
    info = {
        "id": channel.id,
        "created": int(channel.created_at),
        "is_im": channel.kind == "im",
        "is_archived": channel.is_archived,
        "is_ext_shared": channel.is_ext_shared,
    }
    if channel.kind == "im":
        return info | {"user": min(channel.members - {BOT_USER})}
    return info | {
        "name": channel.name,
        "context_team_id": channel.teams[0],
        "shared_team_ids": channel.teams,
        "is_mpim": channel.kind == "mpim",
        "is_private": channel.kind != "channel",
        "is_member": BOT_USER in channel.members,
    }


def list_members(slack: Workspace, args: Json) -> Json:
    page, paging = _paginate(sorted(slack.get_visible_channel(args.get("channel")).members), args)
    return {"members": page, "response_metadata": paging["response_metadata"]}


def open_dm(slack: Workspace, args: Json) -> Json:
    require(require_argument(args, "users") in slack.users, "user_not_found")
    return {"channel": {"id": slack.get_dm(args["users"]).id}}


def get_user_info(slack: Workspace, args: Json) -> Json:
    require(args.get("user") in slack.users, "user_not_found")
    return {"user": _serialize_user(slack, slack.users[args["user"]])}


def get_bot_info(slack: Workspace, args: Json) -> Json:
    slack.select_team(args)
    require(args.get("bot") in slack.app_ids_by_bot, "bot_not_found")
    return {"bot": {"id": args["bot"], "deleted": False, "app_id": slack.app_ids_by_bot[args["bot"]]}}


def list_users(slack: Workspace, args: Json) -> Json:
    team = slack.select_team(args)
    members = [
        user if user["team_id"] == team else user | {"is_admin": id in slack.team_admins.get(team, ())}
        for id, user in slack.users.items()
        if team in slack.get_user_teams(id)
    ]
    page, paging = _paginate(members, args)
    return {
        "members": [_serialize_user(slack, user) for user in page],
        "response_metadata": paging["response_metadata"],
    }


def _serialize_user(slack: Workspace, user: Json) -> Json:
    if "users:read.email" in slack.scopes:
        return user
    return user | {"profile": {name: value for name, value in user["profile"].items() if name != "email"}}


def list_groups(slack: Workspace, args: Json) -> Json:
    team, groups = slack.select_team(args), []
    for id, members in slack.groups.items():
        is_disabled = id in slack.disabled_groups
        if slack.group_teams.get(id, TEAM) == team and (args.get("include_disabled") or not is_disabled):
            group = {
                "id": id,
                "handle": slack.group_handles.get(id, id.lower()),
                "date_delete": int(is_disabled),
            }
            groups.append(group | ({"users": members} if args.get("include_users") else {}))
    return {"usergroups": groups}


def list_group_members(slack: Workspace, args: Json) -> Json:
    slack.select_team(args)
    require(args.get("usergroup") in slack.groups, "no_such_subteam")
    return {"users": slack.groups[args["usergroup"]]}


def _serialize_messages(slack: Workspace, messages: list[Message], args: Json) -> Json:
    return {
        "messages": [
            slack.serialize_message(message, bool(args.get("include_all_metadata"))) for message in messages
        ]
    }


def _filter_by_range(messages: list[Message], args: Json) -> list[Message]:
    try:
        oldest, latest = Decimal(args.get("oldest") or 0), Decimal(args.get("latest") or "Infinity")
    except InvalidOperation:
        raise SlackError("invalid_arguments", "oldest and latest must be timestamps") from None
    ends = (oldest, latest) if args.get("inclusive") else ()
    return [message for message in messages if oldest < (ts := Decimal(message.ts)) < latest or ts in ends]


def _paginate(items: list[Any], args: Json, default_limit: int = 100) -> tuple[list[Any], Json]:
    offset = str(args.get("cursor") or "0").removeprefix("offset:")
    require(offset.isdecimal(), "invalid_cursor")
    end = int(offset) + min(int(args.get("limit") or default_limit), 1000)
    has_more = end < len(items)
    paging = {"has_more": has_more, "response_metadata": {"next_cursor": f"offset:{end}" if has_more else ""}}
    return items[int(offset) : end], paging
