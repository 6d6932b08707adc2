"""Starts and stops the bot's process."""

import asyncio
import contextlib
import gc
import itertools
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

import structlog

from bot import metrics
from bot.binding import bind_database
from bot.checks import wait_until_ready
from bot.console.client import ConsoleClient
from bot.errors import SetupError
from bot.handlers import create_bolt_app
from bot.handlers.events import GROUP_MARKER_NAME
from bot.handlers.webhooks import WebhookReceiver
from bot.runtime.errors import is_transient_error
from bot.runtime.installation import Installation
from bot.runtime.timing import Timing
from bot.runtime.token_monitor import TokenMonitor
from bot.server import Server
from bot.settings import Settings
from bot.slack.client import SlackClient
from bot.slack.directory import UserDirectory
from bot.wiring import Application, build_application
from storage.database import Database
from storage.errors import StorageUnavailableError

log = structlog.get_logger()

_DEFAULT_TIMING = Timing()


@dataclass(frozen=True)
class Service:
    app: Application
    server: Server


async def serve(settings: Settings, timing: Timing = _DEFAULT_TIMING) -> None:
    """Serve until SIGTERM or SIGINT."""

    async def serve_until_cancelled() -> None:
        async with run_service(settings, timing) as service:
            if sys.platform != "win32":
                app = service.app
                loop.add_signal_handler(
                    signal.SIGHUP, lambda: app.background.start(app.policies.reload_policy())
                )
            # The objects loaded by now are permanent, so the garbage collector can skip them.
            gc.collect()
            gc.freeze()
            gc.set_threshold(50_000)
            await asyncio.Event().wait()

    serving, loop = asyncio.create_task(serve_until_cancelled()), asyncio.get_running_loop()

    def request_shutdown(*_: object) -> None:
        # A second signal must not interrupt the shutdown.
        loop.call_soon_threadsafe(lambda: serving.cancelling() or serving.cancel())

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, request_shutdown)
    with contextlib.suppress(asyncio.CancelledError):
        await serving
    log.info("stopped")


@asynccontextmanager
async def run_service(settings: Settings, timing: Timing = _DEFAULT_TIMING) -> AsyncIterator[Service]:
    server = Server(settings)
    async with server.open_ports(), open_application(settings, timing) as app:
        db, installation = app.db, app.installation
        if not db.is_shared and not db.take_lock():
            raise SetupError(
                f"Another cognipeer-slack process is using {db.url.database}. Stop it first. "
                "To run several, set DATABASE_URL to PostgreSQL."
            )
        await _retry_during_outage(timing, lambda: bind_database(db, installation, app.console))
        await _retry_during_outage(timing, app.channel_ids.load_changes)
        await _retry_during_outage(timing, app.sessions.adopt_unknown_sessions)
        app.console.set_access_observer(TokenMonitor(settings, timing, db, app.background).record_access)
        installation.directory.groups.read_change_marker = lambda: db.run(
            lambda tx: tx.key_values.get(GROUP_MARKER_NAME)
        )
        await _retry_during_outage(timing, app.policies.record_change)
        bolt = create_bolt_app(settings, installation, app.events, app.interactions)
        secret = settings.cognipeer_webhook_secret
        webhooks = WebhookReceiver(secret, db, app.dispatcher) if secret else None
        async with (
            app.jobs.run_scheduler(server.is_receiving),
            server.receive_events(bolt, db, installation.slack.rate_limiter, webhooks, timing.ping_interval),
        ):
            mode = "socket" if settings.socket_mode else "http"
            log.info(
                "serving",
                mode=mode,
                port=server.port,
                agent=installation.default_agent_key,
                console=f"v{app.api_version}",
            )
            yield Service(app, server)


@asynccontextmanager
async def open_application(
    settings: Settings, timing: Timing = _DEFAULT_TIMING
) -> AsyncIterator[Application]:
    """Check the tokens and create the services. The database is not yet migrated, and no job runs."""
    token, api_key = (
        settings.slack_bot_token.get_secret_value(),
        settings.cognipeer_api_key.get_secret_value(),
    )
    async with AsyncExitStack() as stack:
        slack = await stack.enter_async_context(
            SlackClient(settings.slack_api_url, token, timing.request_timeout)
        )
        console = await stack.enter_async_context(
            ConsoleClient(
                settings.cognipeer_base_url,
                api_key,
                metrics.count_console_call,
                request_timeout=timing.request_timeout,
                confirmation_delay=2 * timing.initial_backoff,
                signer=settings.create_signer(),
            )
        )
        setup = await wait_until_ready(settings, slack, console)
        db = await stack.enter_async_context(Database(settings.database_url))
        directory = UserDirectory(slack, setup.identity)
        stack.push_async_callback(directory.close)
        if console.signer:
            console.signer.get_claims = directory.get_identity_claims
        installation = Installation(setup.identity, slack, directory, setup.agent.key)
        app = build_application(settings, timing, db, installation, console, setup.api_version)
        stack.callback(app.background.cancel_all)
        await _retry_during_outage(timing, app.policies.load_policy)
        yield app


async def _retry_during_outage(timing: Timing, step: Callable[[], Awaitable[None]]) -> None:
    for retry_count in itertools.count(1):
        try:
            return await step()
        except Exception as error:
            if not is_transient_error(error):
                raise
            detail = str(error) if isinstance(error, StorageUnavailableError) else error
            log.warning("waiting_to_start", detail=detail, retry_in=timing.get_backoff(retry_count))
        await asyncio.sleep(timing.get_backoff(retry_count))
    return None
