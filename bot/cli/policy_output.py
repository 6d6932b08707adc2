"""What `policy check` and `policy explain` print."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import typer

from bot.access import rules
from bot.checks import CheckStatus, Report
from bot.cli.findings import print_finding
from bot.cli.policy_checks import IDS_SUBJECT, check_policy_file, check_references
from bot.console.client import ConsoleClient
from bot.logs import configure_logs
from bot.policy.evaluation import ToolCall, Verdict, evaluate_call
from bot.policy.loader import parse_policy, read_policy_file
from bot.policy.schema import ApprovalRule, Policy
from bot.runtime.policy_store import resolve_policy
from bot.settings import PolicyLookupSettings, load_settings_group
from bot.slack.client import SlackClient
from bot.slack.groups import GroupDirectory
from bot.views.blocks import format_count

_DECISIONS = {
    "deny": "deny. The call is refused without a card.",
    "ask": "ask. Every rule below must be satisfied.",
    "allow": "allow. The call runs without a click.",
    None: "none. No rule matches, so the settings decide.",
}


async def print_check(path: Path, *, is_offline: bool) -> bool:
    """Return whether every check that ran has passed."""
    report = Report()
    async with _open_clients(is_offline) as (slack, console):
        await check_policy_file(report, path, slack, console)
    for finding in report.findings:
        print_finding(finding)
    return not report.filter_findings(CheckStatus.FAILED, CheckStatus.OUTAGE)


async def print_explanation(path: Path, call: ToolCall, *, is_offline: bool) -> bool:
    """Return whether the policy's references are valid, as far as they were looked up."""
    policy, report = parse_policy(read_policy_file(path)), Report()
    typer.echo("\n".join(_describe_verdict(evaluate_call(policy, call))))
    if call.channel and not call.channel.startswith("D"):
        refusal = rules.check_agent_channel(policy, "", call.agent, call.channel, is_dm=False)
        verb = "may not" if refusal else "may"
        typer.echo(f"The agent {call.agent} {verb} answer in {call.channel}.")
    async with _open_clients(is_offline) as (slack, console):
        await check_references(report, policy, slack, console)
        if slack and not report.filter_findings(CheckStatus.FAILED, CheckStatus.OUTAGE):
            async with report.record_errors(IDS_SUBJECT):
                await _print_members(policy, call, slack)
    problems = report.filter_findings(CheckStatus.FAILED, CheckStatus.OUTAGE)
    for finding in problems:
        print_finding(finding)
    return not problems


@asynccontextmanager
async def _open_clients(is_offline: bool) -> AsyncIterator[tuple[SlackClient | None, ConsoleClient | None]]:
    """Yield a client for each service whose token is set."""
    configure_logs("error")
    settings = PolicyLookupSettings() if is_offline else load_settings_group(PolicyLookupSettings)
    slack = console = None
    async with AsyncExitStack() as stack:
        if token := settings.slack_bot_token:
            slack = await stack.enter_async_context(
                SlackClient(settings.slack_api_url, token.get_secret_value())
            )
        if key := settings.cognipeer_api_key:
            console = await stack.enter_async_context(
                ConsoleClient(settings.cognipeer_base_url, key.get_secret_value())
            )
        yield slack, console


def _describe_verdict(verdict: Verdict) -> Iterator[str]:
    yield f"Decision: {_DECISIONS[verdict.decision]}"
    for match in verdict.matches:
        rule = match.rule
        yield f"- {match.label}{_describe_requirement(rule) if rule.decision == 'ask' else ''}"
        if rule.when:
            result = "cannot be evaluated, which counts as a match" if match.is_uncertain else "is true"
            yield f"  The condition {result}: {' '.join(rule.when.source.split())}"
    if verdict.includes_settings:
        yield "- settings: 1 approval as the settings say, since no rule is known to match."


def _describe_requirement(rule: ApprovalRule) -> str:
    approvers = ", ".join(sorted(rule.approvers)) if rule.approvers else "the approvers in the settings"
    text = f": {format_count(rule.required, 'approval')} from {approvers}"
    text += "" if rule.self_approval else ", not counting the requester"
    return text + (f". The card is copied to {rule.channel}." if rule.channel else ".")


async def _print_members(policy: Policy, call: ToolCall, slack: SlackClient) -> None:
    groups = GroupDirectory(slack)
    policy = await resolve_policy(policy, groups)
    if call.requester and (users := policy.get_agent(call.agent).users):
        verb = "may" if call.requester in await groups.expand_ids(users) else "may not"
        typer.echo(f"{call.requester} {verb} use the agent {call.agent}.")
    for match in evaluate_call(policy, call).matches:
        if match.rule.approvers:
            members = await groups.expand_ids(match.rule.approvers)
            members -= set() if match.rule.self_approval else {call.requester}
            typer.echo(f"Approvers for {match.label}: {', '.join(sorted(members)) or 'nobody'}.")
