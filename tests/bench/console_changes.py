"""How soon Slack shows a change made in the Console, and what watching idle approvals costs."""

import asyncio
import time
from collections import Counter, defaultdict
from statistics import median

from tests.bench.harness import ResultRow, poll_until, start_harness
from tests.helpers import request_restart
from tests.postgres import temporary_postgres

SAMPLES = 7
IDLE_APPROVALS = 2_000
# A multiple of the poll interval.
_WINDOW_SECONDS = 30
_BUCKET_SECONDS = 10


async def measure_console_changes(_seed):
    with temporary_postgres() as server:
        postgres_rows = await _measure_webhook_latency("PostgreSQL", server.create_database())
    return await _measure_webhook_latency("SQLite", None) + postgres_rows + await _measure_idle_calls()


async def _measure_webhook_latency(database_name, database_url):
    async def answer_turn(turn):
        if len(turn.session.turns) > 1:
            return await turn.emit_text("It is time.")
        await request_restart(turn)
        return await turn.emit_text("Restarted.")

    async def measure_time_to_reply(root, text):
        started_at = time.perf_counter()
        reply = await poll_until(
            lambda: next((each for each in slack.get_bot_replies(root) if text in each.content), None)
        )
        seconds = reply.history[-1][0] - started_at
        await asyncio.sleep(0.2)
        return seconds

    latencies = defaultdict(list)
    async with start_harness(http=True, database_url=database_url) as harness:
        slack, console, harness.agent.script = harness.slack, harness.console, answer_turn
        endpoint = console.webhooks.add_endpoint(events=["session.idled"])
        await harness.restart_bot(cognipeer_webhook_secret=endpoint.secret)
        endpoint.url = slack.request_url.replace("/slack/", "/cognipeer/")
        for _ in range(SAMPLES):
            root = await slack.send_message("<@UBOT> restart it")
            await poll_until(lambda: any(each.buttons for each in slack.get_bot_replies(root)))
            await asyncio.sleep(0.2)
            session = console.find_thread_session(root.root_ts)
            console.resolve_in_dashboard(session.pending_actions[0].id, {"decision": "allow"})
            latencies["decision"].append(await measure_time_to_reply(root, "Restarted."))
            console.run_reminder(session.id, "REMINDER")
            latencies["reminder"].append(await measure_time_to_reply(root, "It is time."))
    return [
        ResultRow(
            f"Webhook, {database_name}: a {name} to Slack, {statistic}",
            f"{compute(seconds) * 1000:.0f} ms",
            target="under 1 s",
            is_met=compute(seconds) < 1,
        )
        for name, seconds in latencies.items()
        for statistic, compute in (("median", median), ("maximum", max))
    ]


async def _measure_idle_calls():
    async with start_harness() as harness:
        slack, harness.agent.script = harness.slack, request_restart
        get_sender = harness.create_senders(100, 50)
        for start in range(0, IDLE_APPROVALS, 100):
            roots = await asyncio.gather(
                *(slack.send_message("<@UBOT> go", **get_sender(n)) for n in range(start, start + 100))
            )
            await poll_until(lambda: all(map(slack.get_bot_replies, roots)), interval=0.1)
        # The next two polls still list the burst's runs.
        # The window starts midway between polls, so that no poll straddles two buckets.
        await asyncio.sleep(1.5 * _BUCKET_SECONDS + -time.time() % _BUCKET_SECONDS)
        started_at = time.perf_counter()
        await asyncio.sleep(_WINDOW_SECONDS)
        offsets = [call.at - started_at for call in harness.console.calls if call.at >= started_at]
    rate = len(offsets) * 60 / _WINDOW_SECONDS
    peak = max(Counter(offset // _BUCKET_SECONDS for offset in offsets).values())
    label = f"{IDLE_APPROVALS:,} idle approvals: Console calls"
    return [
        ResultRow(f"{label} a minute", f"{rate:.0f}", target="under 60", is_met=rate < 60),
        ResultRow(f"{label}, peak in 10 s", str(peak), target="at most 20", is_met=peak <= 20),
    ]
