"""Builds the Slack app manifest: https://docs.slack.dev/reference/app-manifest"""

from typing import Any
from urllib.parse import quote

from bot.settings import ManifestSettings

EVENTS_PATH = "/slack/events"
SHORTCUT_ID = "agent_session"
AGENT_VIEW_SCOPE = "assistant:write"
_EMAIL_SCOPE = "users:read.email"

# Each scope, and the impact of its absence.
_SCOPES = {
    "app_mentions:read": "mentions do not reach the bot",
    AGENT_VIEW_SCOPE: "Slack shows no agent view, working status or Stop button",
    "channels:history": "replies in public channels go unseen",
    "channels:read": "the bot cannot tell who is in a public channel, or whether it is shared",
    "chat:write": "the bot cannot answer",
    "commands": "the slash command and the message shortcut are missing",
    "files:read": "attached files do not reach the agent",
    "files:write": "the agent's files do not reach Slack",
    "groups:history": "replies in private channels go unseen",
    "groups:read": "the bot cannot tell who is in a private channel, or whether it is shared",
    "im:history": "direct messages go unseen",
    "im:read": "the bot cannot tell whose direct message a thread is in",
    "mpim:history": "group direct messages go unseen",
    "mpim:read": "the bot cannot tell who is in a group direct message",
    "reactions:write": "messages get no mark while they wait",
    "usergroups:read": "user groups in the settings and the policy cannot be read",
    "users:read": "the bot cannot tell members from guests and admins",
    _EMAIL_SCOPE: "the Console cannot match people to their accounts",
}
ORG_EVENTS = ("team_access_granted", "team_access_revoked")
_EVENTS = (
    "app_home_opened",
    "app_mention",
    "channel_id_changed",
    "message.channels",
    "message.groups",
    "message.im",
    "message.mpim",
    "subteam_members_changed",
    "subteam_updated",
    "user_change",
)


def get_scopes(settings: ManifestSettings) -> dict[str, str]:
    """Return the required scopes, each mapped to the impact of its absence."""
    is_used = {
        AGENT_VIEW_SCOPE: _uses_agent_view(settings),
        _EMAIL_SCOPE: bool(settings.cognipeer_delegation_key),
    }
    return {scope: impact for scope, impact in _SCOPES.items() if is_used.get(scope, True)}


def build_manifest(
    settings: ManifestSettings,
    url: str | None = None,
    *,
    is_org_wide: bool = False,
    has_mention_event: bool = True,
) -> dict[str, Any]:
    """Return the manifest for Socket Mode, or for HTTP if `url`, the bot's public URL, is set."""
    endpoint = url and url.removesuffix(EVENTS_PATH) + EVENTS_PATH
    request_url = {"request_url": endpoint} if endpoint else {}
    command = {
        "command": settings.bot_command,
        "description": "Manage your agent threads",
        "usage_hint": "help",
        # Channels and users then arrive as ids, which are stable across renames.
        "should_escape": True,
    }
    features: dict[str, Any] = {
        "bot_user": {"display_name": "cognipeer", "always_online": True},
        "app_home": {
            "home_tab_enabled": True,
            "messages_tab_enabled": True,
            "messages_tab_read_only_enabled": False,
        },
        "slash_commands": [command | ({"url": endpoint} if endpoint else {})],
        "shortcuts": [
            {
                "name": "Agent session",
                "type": "message",
                "callback_id": SHORTCUT_ID,
                "description": "See and manage this thread's agent session",
            }
        ],
    }
    events = [*_EVENTS, *(ORG_EVENTS if is_org_wide else ())]
    if not has_mention_event:
        events.remove("app_mention")
    if _uses_agent_view(settings):
        features["agent_view"] = {
            "agent_description": "Ask your Cognipeer agent. Each thread is one session."
        }
        events += ["agent_session_stopped", "app_context_changed"]
    return {
        "display_information": {"name": "Cognipeer", "description": "Talk to your Cognipeer agent in Slack"},
        "features": features,
        "oauth_config": {"scopes": {"bot": list(get_scopes(settings))}},
        "settings": {
            "event_subscriptions": request_url | {"bot_events": events},
            "interactivity": {"is_enabled": True, **request_url},
            **({"org_deploy_enabled": True} if is_org_wide else {}),
            "socket_mode_enabled": not endpoint,
            "token_rotation_enabled": False,
        },
    }


def format_yaml(app: dict[str, Any]) -> str:
    import yaml  # Imported late, because the running bot does not need it.

    return yaml.safe_dump(app, sort_keys=False, allow_unicode=True)


def build_creation_link(app: dict[str, Any]) -> str:
    return f"https://api.slack.com/apps?new_app=1&manifest_yaml={quote(format_yaml(app), safe='')}"


def _uses_agent_view(settings: ManifestSettings) -> bool:
    """Return whether to enable the agent view. Slack blocks guests from apps that have it."""
    return not settings.bot_allow_guests
