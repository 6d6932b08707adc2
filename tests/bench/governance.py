"""Times approvals under a policy, reads, alerts, delegation and an org install, on both databases."""

import asyncio
import time
from functools import partial
from statistics import median, quantiles
from tempfile import NamedTemporaryFile

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from bot.testing.console.delegation import Delegation
from tests.bench import idle
from tests.bench.harness import format_duration, measure_on_each_database, poll_until, start_harness
from tests.bench.idle import measure_time_to_call
from tests.bot.reading_helpers import THREAD_TOOL, post_thread, set_reading_script
from tests.helpers import request_restart

APPROVALS_PER_MINUTE = 100
_SAMPLES = 7
_ALLOW_RULE = '[[approvals]]\ntool = "*"\nwhen = "size(args) < {}"\ndecision = "allow"\n'
_TRIGGER = 'triggers = [{channel = "C1", app = "BMONITOR1", prompt = "Diagnose it.", owner = "U1"}]\n'


async def measure_governance(seed):
    return await measure_on_each_database("In Slack", partial(_measure_database, seed))


async def _measure_database(seed, create_database):
    measurements = {}
    for rule_count in (1, 999):
        with NamedTemporaryFile("w") as policy:
            print(_TRIGGER, *map(_ALLOW_RULE.format, range(9, 9 + rule_count)), file=policy, flush=True)
            settings = {"bot_policy_file": policy.name}
            async with start_harness(database_url=create_database(), settings=settings) as harness:
                measurements[
                    f"A mention, to its call's approval by {rule_count:,} rule(s)"
                ] = await _measure_rule(harness)
                if rule_count == 1:
                    measurements |= await _measure_alerts_and_reads(harness)
    async with start_harness(database_url=create_database(), org_team_ids=("T1", "T3")) as harness:
        measurements["A mention in an org"] = await _measure_mention(harness, seed)
    for algorithm in ("HS256", "RS256"):
        async with start_harness(database_url=create_database()) as harness:
            await _enable_delegation(harness, algorithm)
            measurements[f"A mention with delegation, {algorithm}"] = await _measure_mention(harness, seed)
    async with start_harness(database_url=create_database(), rate_limits=True) as harness:
        return measurements | await _measure_group_approvals(harness)


async def _measure_mention(harness, seed):
    return format_duration((await idle.measure_conversation(harness, seed))["mention"] / 1000)


async def _measure_median(harness, call_name, send_message):
    samples = []
    for _ in range(_SAMPLES):
        samples.append(await measure_time_to_call(harness.console, call_name, send_message()))
        await asyncio.sleep(0.2)
    return format_duration(median(samples))


async def _measure_rule(harness):
    harness.agent.script = request_restart
    return await _measure_median(
        harness, "actions.resolve", partial(harness.slack.send_message, "<@UBOT> go")
    )


async def _measure_alerts_and_reads(harness):
    slack, harness.agent.script = harness.slack, lambda turn: turn.emit_text("Done.")
    send_alert = partial(slack.send_message, "Disk full", bot_id="BMONITOR1")
    measurements = {"An alert": await _measure_median(harness, "responses.create", send_alert)}
    for reply_count in (10, 1_000):
        root, *_ = await post_thread(slack, "C2", *["The printer is stuck again."] * (reply_count + 1))
        set_reading_script(harness, (THREAD_TOOL, {"link": slack.get_permalink(root)}))
        measurements[
            f"A mention, to a read tool's first page of {reply_count:,} replies"
        ] = await _measure_median(harness, "actions.resolve", partial(slack.send_message, "<@UBOT> read"))
    return measurements


async def _enable_delegation(harness, algorithm):
    signing_key = verification_key = "s3cret-" * 5
    if algorithm == "RS256":
        key = rsa.generate_private_key(65537, 2048)
        pem_format = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8)
        signing_key = key.private_bytes(*pem_format, serialization.NoEncryption()).decode()
        verification_key = key.public_key()
    harness.console.delegation = Delegation(
        "slack-bot", "console", algorithm, {"k1" if algorithm == "HS256" else None: verification_key}
    )
    await harness.restart_bot(
        cognipeer_delegation_key=signing_key,
        cognipeer_delegation_key_id="k1",
        cognipeer_delegation_issuer="slack-bot",
        cognipeer_delegation_audience="console",
    )


async def _measure_group_approvals(harness):
    """For a minute, under Slack's limits, 10 members of a group approve other people's calls."""
    slack, console, harness.agent.script = harness.slack, harness.console, request_restart
    slack.groups["S1"] = approver_ids = [slack.add_user(f"UA{index}")["id"] for index in range(10)]
    get_sender = harness.create_senders(APPROVALS_PER_MINUTE, 25)
    await harness.restart_bot(bot_approvers="S1")

    async def measure_approval(index):
        await asyncio.sleep(index * 60 / APPROVALS_PER_MINUTE)
        root = await slack.send_message("<@UBOT> go", **get_sender(index))
        card = await poll_until(
            lambda: next((each for each in slack.get_bot_replies(root) if "Approve" in each.buttons), None)
        )
        session = console.find_thread_session(root.root_ts)
        await asyncio.sleep(2)
        clicked_at = time.perf_counter()
        await slack.click_button(card, "Approve", approver_ids[index % len(approver_ids)])
        await poll_until(lambda: not session.pending_actions, 300)
        return time.perf_counter() - clicked_at

    seconds = await asyncio.gather(*map(measure_approval, range(APPROVALS_PER_MINUTE)))
    label = f"{APPROVALS_PER_MINUTE} approvals a minute: click to the Console"
    return {
        f"{label}, median": format_duration(median(seconds)),
        f"{label}, 95th percentile": format_duration(quantiles(seconds, n=20)[-1]),
    }
