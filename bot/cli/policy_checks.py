"""Checks that the people, groups, channels and agents in a policy exist and can do what it asks of them."""

from collections.abc import Iterator
from pathlib import Path

from bot.checks import CheckStatus, Report, translate_bot_token_errors
from bot.cli.id_lookup import find_id_errors
from bot.console.client import ConsoleClient
from bot.errors import SetupError
from bot.policy.loader import check_agent_keys, parse_policy, read_policy_file
from bot.policy.schema import Policy
from bot.runtime.policy_store import resolve_policy
from bot.slack.client import SlackClient
from bot.slack.groups import GroupDirectory
from bot.views.blocks import format_count

FILE_SUBJECT, IDS_SUBJECT, AGENTS_SUBJECT = POLICY_SUBJECTS = ("Policy", "Policy ids", "Agents")


async def check_policy_file(
    report: Report, path: Path, slack: SlackClient | None, console: ConsoleClient | None
) -> None:
    """Add findings to `report`. The checks that need a client that is None are skipped."""
    policy = None
    async with report.record_errors(FILE_SUBJECT):
        policy = parse_policy(read_policy_file(path))
        counts = {"agent": policy.agents, "rule": policy.approvals, "trigger": policy.triggers}
        summary = ", ".join(format_count(len(tables), noun) for noun, tables in counts.items())
        report.add(FILE_SUBJECT, CheckStatus.OK, f"The file is valid: {summary}.")
    if policy:
        await check_references(report, policy, slack, console)


async def check_references(
    report: Report, policy: Policy, slack: SlackClient | None, console: ConsoleClient | None
) -> None:
    if slack:
        async with report.record_errors(IDS_SUBJECT), translate_bot_token_errors():
            await _check_ids(policy, slack)
            report.add(IDS_SUBJECT, CheckStatus.OK, "Slack knows every person, group and channel in it.")
    else:
        report.add(IDS_SUBJECT, CheckStatus.SKIPPED, "People, groups and channels were not looked up.")
    if console:
        async with report.record_errors(AGENTS_SUBJECT):
            await _check_agents(policy, console)
            report.add(AGENTS_SUBJECT, CheckStatus.OK, "Every agent in the policy is active.")
    else:
        report.add(AGENTS_SUBJECT, CheckStatus.SKIPPED, "Agents were not looked up in the Console.")


async def _check_ids(policy: Policy, slack: SlackClient) -> None:
    await slack.fetch_identity()
    groups = GroupDirectory(slack)
    policy = await resolve_policy(policy, groups)
    references = list(_iterate_ids(policy))
    errors = await find_id_errors(slack, {each for _, each in references})
    problems = [f"{key}: {each} {errors[each]}" for key, each in references if each in errors]
    for number, rule in enumerate(policy.approvals, 1):
        if 0 < (count := len(await groups.expand_ids(rule.approvers or ()))) < rule.required:
            problems.append(
                f"approvals[{number}].required: Is {rule.required}, but `approvers` has only "
                f"{format_count(count, 'member')}. Lower it, or add approvers."
            )
    _raise_problems(problems)


def _iterate_ids(policy: Policy) -> Iterator[tuple[str, str]]:
    yield from ((key, each) for key, principals in policy.iterate_principals() for each in principals)
    yield from ((f"agents.{key}.channels", each) for each, key in policy.agents_by_channel.items())
    for number, rule in enumerate(policy.approvals, 1):
        if rule.channel:
            yield f"approvals[{number}].channel", rule.channel
    for number, trigger in enumerate(policy.triggers, 1):
        yield f"triggers[{number}].channel", trigger.channel
        yield f"triggers[{number}].owner", trigger.owner


async def _check_agents(policy: Policy, console: ConsoleClient) -> None:
    statuses = {agent.key: agent.status for agent in await console.list_agents()}
    check_agent_keys(policy, statuses)
    _raise_problems(
        [
            f"{location}: The agent {key} is {statuses[key]}. Activate it in the Console."
            for location, key in policy.iterate_agent_keys()
            if statuses[key] != "active"
        ]
    )


def _raise_problems(problems: list[str]) -> None:
    if problems:
        raise SetupError("\n".join(problems))
