"""The checks that `doctor` runs in addition to the startup checks."""

import asyncio

import typer

from bot.binding import verify_binding
from bot.checks import CheckStatus, Report, Setup, check_setup
from bot.cli.findings import print_finding
from bot.cli.id_lookup import find_id_errors
from bot.cli.live import run_live_check
from bot.cli.policy_checks import POLICY_SUBJECTS, check_policy_file
from bot.cli.restrictions import describe_restrictions
from bot.console.client import ConsoleClient
from bot.errors import SetupError
from bot.settings import Settings
from bot.slack.client import SlackClient
from bot.slack.directory import UserDirectory
from storage.database import Database, describe

_SUBJECT_ORDER = (
    "Bot token",
    "Scopes",
    "Transport",
    "Console",
    "Identity",
    "Agent",
    "Database",
    "Binding",
    "Ids",
    *POLICY_SUBJECTS,
)


async def run_diagnostics(settings: Settings, live_channel: str | None, live_user_id: str | None) -> bool:
    """Print the findings, and return whether the bot would work."""
    async with (
        SlackClient(settings.slack_api_url, settings.slack_bot_token.get_secret_value()) as slack,
        ConsoleClient(
            settings.cognipeer_base_url,
            settings.cognipeer_api_key.get_secret_value(),
            signer=settings.create_signer(),
        ) as console,
    ):
        report = await check_setup(settings, slack, console)
        await asyncio.gather(_check_database(report, settings, console), _check_ids(report, settings, slack))
        if path := settings.bot_policy_file:
            await check_policy_file(
                report, path, slack if report.identity else None, console if report.api_version else None
            )
        for finding in sorted(report.findings, key=lambda finding: _SUBJECT_ORDER.index(finding.subject)):
            print_finding(finding)
        is_org_install = bool(report.identity and report.identity.is_org_install)
        typer.echo("\n" + "\n".join(describe_restrictions(settings, is_org_install=is_org_install)))
        is_healthy = not report.filter_findings(CheckStatus.FAILED, CheckStatus.OUTAGE)
        if live_channel is None:
            return is_healthy
        if not (is_healthy and report.identity and report.api_version and report.agent):
            typer.echo("\nThe live check did not run, because a check above failed.")
            return False
        setup = Setup(report.identity, report.api_version, report.agent)
        if console.signer and live_user_id:
            console.signer.get_claims = UserDirectory(slack, setup.identity).get_identity_claims
        return await run_live_check(settings, setup, slack, console, live_channel, live_user_id)


async def _check_database(report: Report, settings: Settings, console: ConsoleClient) -> None:
    if any(finding.subject == "Database" for finding in report.findings):
        return
    description = None
    async with report.record_errors("Database"):
        description = await asyncio.to_thread(describe, settings.database_url)
        report.add("Database", CheckStatus.OK, description)
    if not (description and report.identity and report.api_version):
        return
    async with report.record_errors("Binding"), Database(settings.database_url) as db:
        comparison = await verify_binding(db, report.identity, console)
        state = "belongs" if comparison.stored_binding else "will be bound"
        report.add("Binding", CheckStatus.OK, f"The database {state} to this Slack app and Console project.")


async def _check_ids(report: Report, settings: Settings, slack: SlackClient) -> None:
    """Check the ids in `settings`. Not run at startup: a deleted group must not prevent a restart."""
    ids_by_setting = {
        "BOT_ADMINS": settings.bot_admins,
        "BOT_APPROVERS": settings.bot_approvers,
        "BOT_APPROVALS_CHANNEL": set(filter(None, [settings.bot_approvals_channel])),
        "BOT_CHANNELS": settings.bot_channels,
        "BOT_EXTERNAL_CHANNELS": settings.bot_external_channels,
    }
    ids = sorted(set[str]().union(*ids_by_setting.values()))
    if not (ids and report.identity):
        return
    async with report.record_errors("Ids"):
        errors = await find_id_errors(slack, ids)
        lines = [
            f"{name}: {id} {errors[id]}"
            for name in ids_by_setting
            for id in sorted(ids_by_setting[name])
            if id in errors
        ]
        if lines:
            raise SetupError("\n".join(lines))
        report.add("Ids", CheckStatus.OK, "Slack knows every person, group and channel in the settings.")
