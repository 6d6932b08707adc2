"""Runs the live checks in order, and cleans up however they end."""

import asyncio
import secrets
import signal
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import typer

from bot.checks import CheckStatus, Finding, Setup
from bot.cli.findings import print_finding
from bot.cli.live.console_probe import ConsoleProbe
from bot.cli.live.lookup_probe import check_roles
from bot.cli.live.slack_probe import SlackProbe
from bot.console.client import ConsoleClient
from bot.console.errors import ConsoleError, ConsoleRefusalError, IdentityRefusalError
from bot.errors import SetupError
from bot.runtime.errors import describe_error
from bot.settings import Settings
from bot.slack.client import SlackClient, SlackError, SlackRefusalError

Check = Callable[[], Awaitable[tuple[CheckStatus, str]]]

_CHECK_TIMEOUT = 120
_CLEANUP_TIMEOUT = 60
_CLEANUP_RETRY_DELAY = 1


async def run_live_check(
    settings: Settings,
    setup: Setup,
    slack: SlackClient,
    console: ConsoleClient,
    channel: str,
    user_id: str | None,
) -> bool:
    """Print a line for each check, and return whether all ran without a failure."""
    typer.echo(
        f"\nLive check: this costs one turn of the agent {setup.agent.key}, and posts in {channel}. "
        "The session and the messages are deleted afterwards."
    )
    key = f"doctor-{secrets.token_hex(12)}"
    slack_probe = SlackProbe(slack, setup.identity, channel, key)
    console_probe = ConsoleProbe(console, setup, settings, key, user_id)
    org_client = slack if setup.identity.is_org_install else None
    checks = asyncio.create_task(_run_checks(slack_probe, console_probe, org_client))
    with _cancel_on_signal(checks):
        try:
            await asyncio.wait([checks])
            if checks.cancelled():
                typer.echo(f"Interrupted. Cleaning up, for at most {_CLEANUP_TIMEOUT} seconds.", err=True)
        finally:
            cleanup_findings = await asyncio.gather(
                _clean_up("Deletion", console_probe.delete_session, console_probe.describe_leftovers),
                _clean_up("Cleanup", slack_probe.delete_messages, slack_probe.describe_leftovers),
            )
    for finding in cleanup_findings:
        print_finding(finding)
    return not checks.cancelled() and not any(
        finding.status in (CheckStatus.FAILED, CheckStatus.OUTAGE)
        for finding in (*checks.result(), *cleanup_findings)
    )


async def _run_checks(
    slack_probe: SlackProbe, console_probe: ConsoleProbe, org_client: SlackClient | None
) -> list[Finding]:
    findings = []

    async def run_check(subject: str, check: Check, *, can_run: bool = True) -> None:
        finding = Finding(subject, CheckStatus.SKIPPED, "It depends on a check that failed.")
        if can_run:
            finding = await _evaluate_check(subject, check, _CHECK_TIMEOUT)
        findings.append(finding)
        print_finding(finding)

    # Slack comes first, so that a wrong channel costs no turn.
    await run_check("Post key", slack_probe.check_post_key)
    await run_check("Cap", console_probe.check_cap, can_run=slack_probe.has_thread)
    await run_check("Turn", console_probe.check_turn, can_run=console_probe.has_session)
    await run_check("Spend", console_probe.check_spend, can_run=console_probe.has_result)
    await run_check("Run key", console_probe.check_run_key, can_run=console_probe.has_result)
    await run_check(
        "Stream", lambda: slack_probe.check_stream(console_probe.answer), can_run=slack_probe.has_thread
    )
    await run_check("Status", slack_probe.check_status, can_run=slack_probe.has_thread)
    await run_check("Task card", slack_probe.check_task_card, can_run=slack_probe.has_reply)
    await run_check("Reply link", slack_probe.check_reply_link, can_run=slack_probe.has_reply)
    await run_check("Backfill", slack_probe.check_backfill, can_run=slack_probe.has_reply)
    if org_client:
        await run_check("Roles", lambda: check_roles(org_client))
    return findings


async def _clean_up(subject: str, delete: Check, describe_leftovers: Callable[[], str]) -> Finding:
    async def delete_with_retry() -> tuple[CheckStatus, str]:
        while True:
            try:
                return await delete()
            except (ConsoleError, SlackError) as error:
                if isinstance(error, ConsoleRefusalError | SlackRefusalError):
                    raise
            await asyncio.sleep(_CLEANUP_RETRY_DELAY)

    finding = await _evaluate_check(subject, delete_with_retry, _CLEANUP_TIMEOUT)
    if finding.status in (CheckStatus.OK, CheckStatus.SKIPPED):
        return finding
    return Finding(subject, finding.status, f"{finding.text} {describe_leftovers()}")


async def _evaluate_check(subject: str, check: Check, timeout_seconds: float) -> Finding:
    try:
        async with asyncio.timeout(timeout_seconds):
            return Finding(subject, *await check())
    except SetupError as error:
        return Finding(subject, CheckStatus.FAILED, str(error))
    except IdentityRefusalError as error:
        return Finding(subject, CheckStatus.FAILED, f"As --user ({error}): {describe_error(error)}")
    except (ConsoleError, SlackError) as error:
        service = "Slack" if isinstance(error, SlackError) else "The Console"
        if isinstance(error, ConsoleRefusalError | SlackRefusalError):
            return Finding(subject, CheckStatus.FAILED, f"{service} refused the call ({error}).")
        return Finding(subject, CheckStatus.OUTAGE, f"{service} did not answer ({error}). Try again later.")
    except TimeoutError:
        return Finding(subject, CheckStatus.OUTAGE, f"No result within {timeout_seconds} seconds.")


@contextmanager
def _cancel_on_signal(task: asyncio.Task[list[Finding]]) -> Iterator[None]:
    """SIGINT and SIGTERM cancel only `task`, so that a repeated signal cannot abort the cleanup."""
    loop = asyncio.get_running_loop()
    previous_handlers = {
        signal_number: signal.signal(signal_number, lambda *_: loop.call_soon_threadsafe(task.cancel))
        for signal_number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
