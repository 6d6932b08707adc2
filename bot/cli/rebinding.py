"""`rebind`: moves the database to the configured Slack installation and Console project."""

from collections.abc import Iterator

import typer

from bot.app import open_application
from bot.binding import (
    Comparison,
    compare_binding,
    is_move_to_org,
    is_same_app,
    move_database,
    move_database_to_org,
)
from bot.cli.shell import report_binding_outage
from bot.errors import SetupError
from bot.settings import Settings
from bot.views.blocks import format_count
from storage.database import Database
from storage.repositories import bindings


async def rebind_database(settings: Settings, *, is_confirmed: bool) -> bool:
    """Return whether the database now matches `settings`."""
    async with open_application(settings) as app:
        with report_binding_outage():
            comparison = await compare_binding(app.db, app.installation.identity, app.console)
        if not comparison.list_mismatches():
            typer.echo("The database already matches these settings. Nothing was changed.")
            return True
        if not app.db.is_shared and not app.db.take_lock():
            raise SetupError("A bot is running on this database. Stop it first. Nothing was changed.")
        await _require_no_replicas(app.db, app.timing.heartbeat_interval)
        if is_org_move := is_move_to_org(comparison, app.installation):
            has_same_app = await is_same_app(comparison, app.installation)
            typer.echo("\n".join(_describe_org_move(comparison, has_same_app)))
            if has_same_app is False and is_confirmed:
                raise SetupError("To move to another app, run `rebind` without --yes. Nothing was changed.")
        else:
            impact = await app.db.run(lambda tx: tx.bindings.measure_move(comparison.move))
            typer.echo("\n".join(_describe_move(comparison, impact)))
            if comparison.other_team_id and app.installation.identity.is_org_install:
                typer.echo(
                    f"To keep the sessions instead, add the app to workspace {comparison.other_team_id}, "
                    "keep the Console project, and run `rebind` again."
                )
        # This blocks the event loop, which has no other work; on a thread, Ctrl+C would wait for the input.
        if not is_confirmed and not typer.confirm("Move the database? It cannot be undone."):
            typer.echo("Nothing was changed.")
            return False
        # A replica may have started while the prompt was open.
        await _require_no_replicas(app.db, app.timing.heartbeat_interval)
        await app.db.migrate()
        await (move_database_to_org if is_org_move else move_database)(app.db, comparison)
    typer.echo("The database was moved. Start the bot with these settings.")
    return True


async def _require_no_replicas(db: Database, heartbeat_interval: float) -> None:
    if not db.is_shared:
        return
    # Imported late, because the import is slow and SQLite does not need it.
    from bot.scheduling.postgres import PostgresScheduler

    async def ignore_job(name: str) -> None:
        """The scheduler is never started."""

    async with PostgresScheduler(db.url, ignore_job, heartbeat_interval) as scheduler:
        if await scheduler.count_replicas():
            raise SetupError(
                "A bot is running on this database. Stop every replica first; one that was killed counts "
                "for a few seconds more. Nothing was changed."
            )


def _describe_org_move(comparison: Comparison, has_same_app: bool | None) -> Iterator[str]:
    yield (
        f"The database belongs to Slack workspace {comparison.other_team_id}, and SLACK_BOT_TOKEN is for "
        f"an install in org {comparison.current.team_id} that reaches it."
    )
    yield "\nMoving it to the org install has these effects:"
    yield "- That workspace's sessions, unanswered messages, open cards, audit log and spend are kept."
    if has_same_app is None:
        yield "- Open cards and direct messages keep working only if both installs are of the same Slack app."
    elif not has_same_app:
        yield (
            "- Open cards and direct messages STOP working, because the org install is of another Slack app. "
            "To keep them, install the workspace's app in the org instead."
        )
    if comparison.stored_binding is None:
        yield "- The bot forgets the threads of any other workspace that shared this database."


def _describe_move(comparison: Comparison, impact: bindings.MoveImpact) -> Iterator[str]:
    yield from comparison.list_mismatches()
    yield "\nMoving it to the current settings has these effects:"
    yield (
        f"- The bot forgets {format_count(impact.session_count, 'session')}. "
        "Nothing is deleted in the Console: "
        "for that, first run `cognipeer-slack reset all` with the previous settings."
    )
    yield (
        f"- It drops {format_count(impact.message_count, 'unanswered message')}, "
        f"{format_count(impact.action_count, 'open card')} and any unfinished command or reset. "
        "Nobody is notified."
    )
    if comparison.other_team_id:
        yield f"- It forgets all threads outside workspace {comparison.current.team_id}."
    if comparison.move.detaches_all_sessions:
        yield "- A thread's next message starts a new session, which gets nothing from before the move."
    if comparison.is_other_project:
        yield "- Channels return to the default agent."
    yield "- The audit log and the spend totals stay, and this month's spend still counts against the caps."
