"""Bolt listeners. Each parses, stores one row, wakes a worker and acks."""

import logging
from typing import Any

import structlog
from slack_bolt.async_app import AsyncApp
from slack_bolt.authorization import AuthorizeResult

from bot.handlers.events import EventListeners
from bot.handlers.interactions import InteractionListeners
from bot.runtime.installation import Installation
from bot.settings import Settings

log = structlog.get_logger()


async def _log_listener_error(error: Any) -> None:
    log.error("not_stored", exc_info=error)


def create_bolt_app(
    settings: Settings, installation: Installation, events: EventListeners, interactions: InteractionListeners
) -> AsyncApp:
    identity, secret = installation.identity, settings.slack_signing_secret
    authorization = AuthorizeResult(
        enterprise_id=identity.enterprise_id,
        team_id=identity.team_id,
        bot_id=identity.bot_id,
        bot_user_id=identity.user_id,
        bot_token=installation.slack.token,
    )

    async def authorize() -> AuthorizeResult:
        """Bolt's own would call Slack before the first ack."""
        return authorization

    # Bolt warns whenever it has both a token and `authorize`, and it reads the token from the environment.
    bolt_logger = logging.getLogger("slack_bolt")
    bolt_logger.setLevel(logging.ERROR)
    app = AsyncApp(
        name="cognipeer-slack",
        logger=bolt_logger,
        client=installation.slack.web,
        signing_secret=secret.get_secret_value() if secret else "",
        authorize=authorize,
        # The ack waits for the listener, so a failed write is a 500, which Slack retries.
        process_before_response=True,
        request_verification_enabled=not settings.socket_mode,
        ssl_check_enabled=not settings.socket_mode,
        url_verification_enabled=not settings.socket_mode,
        # No listener uses what these add to each request.
        attaching_function_token_enabled=False,
        attaching_conversation_kwargs_enabled=False,
    )
    app.error(_log_listener_error)
    events.register(app)
    interactions.register(app)
    return app
