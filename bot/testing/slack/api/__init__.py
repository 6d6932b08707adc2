"""The Web API. Each method takes the workspace and the arguments, and returns or raises SlackError."""

from collections.abc import Callable

from bot.testing.slack.api import chat, files, reads, streams, views
from bot.testing.slack.wire import Json
from bot.testing.slack.workspace import Workspace

METHODS: dict[str, Callable[[Workspace, Json], Json]] = {
    "auth.test": reads.auth_test,
    "auth.teams.list": reads.list_teams,
    "assistant.threads.setSuggestedPrompts": streams.set_suggested_prompts,
    "apps.connections.open": reads.open_connection,
    "chat.postMessage": chat.post_message,
    "chat.update": chat.update_message,
    "chat.delete": chat.delete_message,
    "chat.postEphemeral": chat.post_ephemeral,
    "chat.getPermalink": chat.get_permalink,
    "chat.startStream": streams.start_stream,
    "chat.appendStream": streams.append_stream,
    "chat.stopStream": streams.stop_stream,
    "conversations.replies": reads.list_replies,
    "conversations.history": reads.list_history,
    "conversations.info": reads.get_channel_info,
    "conversations.members": reads.list_members,
    "conversations.open": reads.open_dm,
    "users.conversations": reads.list_conversations,
    "usergroups.list": reads.list_groups,
    "bots.info": reads.get_bot_info,
    "users.info": reads.get_user_info,
    "users.list": reads.list_users,
    "usergroups.users.list": reads.list_group_members,
    "reactions.add": chat.add_reaction,
    "reactions.remove": chat.remove_reaction,
    "views.open": views.open_modal,
    "views.update": views.update_view,
    "views.push": views.push_view,
    "views.publish": views.publish_view,
    "files.info": files.get_file_info,
    "files.getUploadURLExternal": files.start_upload,
    "files.completeUploadExternal": files.complete_upload,
    "agents.sessions.setStatus": streams.set_status,
    "agents.sessions.rename": streams.rename_session,
}
