"""Single-user latency, compared with the baseline and with the same bot on a large database."""

import asyncio
import time
from collections import defaultdict
from decimal import Decimal
from statistics import median

from bot.settings import DatabaseSettings
from storage.database import Database
from storage.records import AgentSession, Message, Schedule, SessionBudget, Spend, Thread, Turn
from storage.repositories.ledger import get_current_month
from storage.states import MessageState, TurnState
from storage.tables import TABLES
from tests.bench.harness import (
    ResultRow,
    build_streaming_script,
    generate_prose,
    measure_alternately,
    poll_until,
    start_harness,
)

# A newly started bot has quota for 18 streams.
SAMPLES = 15
STORED_THREADS = 100_000
PAUSED_THREADS = 1_000
_PAUSE_SECONDS = 0.1


async def measure_conversation(harness, seed):
    """Return the median of each latency, in milliseconds."""
    latencies = defaultdict(list)
    for number in range(SAMPLES + 1):
        text = generate_prose(400 + 20 * number, seed + number)
        harness.agent.script = build_streaming_script(text, len(text) / 670, len(text) // 20)
        sent_at = time.perf_counter()
        root = await harness.slack.send_message("<@UBOT> my printer is stuck")
        completed_at = await poll_until(lambda: harness.get_completion_time(root, text))
        turn = harness.get_last_turn(root)
        latencies["mention"].append(turn.started_at - sent_at)
        latencies["first reply"].append(
            harness.slack.get_bot_replies(root)[0].history[0][0] - turn.first_delta_at
        )
        latencies["complete"].append(completed_at - turn.ended_at)
        await asyncio.sleep(_PAUSE_SECONDS)
    return _compute_medians(latencies)


async def measure_clicks(harness):
    async def request_restart(turn):
        await turn.emit_text("May I?")
        await turn.request_approval("restart", {"printer": 2})

    harness.agent.script, slack, seconds = request_restart, harness.slack, []
    for _ in range(SAMPLES + 1):
        root = await slack.send_message("<@UBOT> restart it")
        card = await poll_until(
            lambda: next((each for each in slack.get_bot_replies(root) if "Approve" in each.buttons), None)
        )
        await asyncio.sleep(_PAUSE_SECONDS)
        seconds.append(
            await measure_time_to_call(
                harness.console, "actions.resolve", slack.click_button(card, "Approve")
            )
        )
        await asyncio.sleep(_PAUSE_SECONDS)
    return _compute_medians({"click": seconds})


async def measure_overviews(harness):
    slack, latencies = harness.slack, defaultdict(list)
    for _ in range(SAMPLES + 1):
        for command in ("list", "spend"):
            latencies[command].append(
                await measure_time_to_call(slack, "response_url", slack.run_command(command))
            )
        latencies["home"].append(await measure_time_to_call(slack, "views.publish", slack.open_home()))
        await asyncio.sleep(_PAUSE_SECONDS)
    return _compute_medians(latencies)


async def measure_time_to_call(server, name, action):
    """Return the seconds from the start of `action` to the next call named `name`."""
    call_count, started_at = len(server.calls), time.perf_counter()
    await action
    call = await poll_until(
        lambda: next((call for call in server.calls[call_count:] if call.name == name), None), 600
    )
    return call.at - started_at


async def _measure_latencies(program, seed):
    async with start_harness(program) as harness:
        measurements = await measure_conversation(harness, seed) | await measure_clicks(harness)
    async with start_harness(program, api_version=3) as harness:
        return measurements | {"complete v3": (await measure_conversation(harness, seed))["complete"]}


async def compare_with_baseline(seed):
    bot, baseline = await measure_alternately(lambda program: _measure_latencies(program, seed))

    def row(label, metric, max_ratio=None):
        ratio, difference = bot[metric] / baseline[metric], bot[metric] - baseline[metric]
        measurements = (f"Idle: {label}", f"{bot[metric]:.1f} ms", f"{baseline[metric]:.1f} ms")
        if max_ratio:
            return ResultRow(*measurements, f"{ratio:.3f}x", f"at most {max_ratio}x", ratio <= max_ratio)
        return ResultRow(*measurements, f"{difference:+.1f} ms", "within 20 ms", difference <= 20)

    return [
        row("first delta to first reply", "first reply", 0.1),
        row("mention to the Console", "mention", 1),
        row("end of run to complete answer, v4", "complete"),
        row("end of run to complete answer, v3", "complete v3"),
        row("click to the Console", "click"),
    ]


async def compare_with_empty_database(seed):
    async def measure_after_restart(harness):
        # A restart resets the bot's stream quota.
        await harness.restart_bot()
        await asyncio.sleep(3)
        return await measure_conversation(harness, seed)

    large, empty = {}, {}
    async with start_harness() as large_harness, start_harness() as empty_harness:
        await _populate_database(large_harness)
        for measure in (measure_after_restart, measure_clicks, measure_overviews):
            for measurements, difference in zip(
                (large, empty),
                await measure_alternately(measure, (large_harness, empty_harness)),
                strict=True,
            ):
                measurements.update(difference)
    return [
        ResultRow(
            f"{STORED_THREADS:,} threads, against none: {metric}",
            f"{large[metric]:.1f} ms",
            f"{empty[metric]:.1f} ms",
            f"{large[metric] / empty[metric]:.2f}x",
            "at most 1.2x",
            large[metric] <= 1.2 * empty[metric],
        )
        for metric in large
    ]


async def _populate_database(harness):
    """The paused threads are made by the bot itself, and the idle ones are written to its tables."""
    harness.agent.script, get_sender = (
        (lambda turn: turn.request_approval("restart")),
        harness.create_senders(500, 50),
    )
    for start in range(0, PAUSED_THREADS, 100):
        roots = await asyncio.gather(
            *(harness.slack.send_message("<@UBOT> go", **get_sender(n)) for n in range(start, start + 100))
        )
        await poll_until(lambda: all(map(harness.slack.get_bot_replies, roots)))
    await harness.stop()
    await insert_idle_threads(harness.database_url, STORED_THREADS - PAUSED_THREADS)


async def insert_idle_threads(database_url, thread_count):
    rows = defaultdict(list)
    for number in range(thread_count):
        ts, channel_id = f"{1_700_000_000 + number}.000100", f"CB{number % 50}"
        key, user = f"T1:{channel_id}:{ts}", "U1" if number % 100 == 0 else f"UB{number % 500}"
        rows[Thread].append(
            {
                "thread_key": key,
                "channel_id": channel_id,
                "root_ts": ts,
                "owner_id": user,
                "last_active_at": number,
            }
        )
        rows[Schedule].append({"thread_key": key})
        rows[AgentSession].append({"thread_key": key, "session_id": f"s{number}"})
        rows[SessionBudget].append({"thread_key": key})
        rows[Message].append(
            {"thread_key": key, "ts": ts, "author_id": user, "is_addressed": True, "state": MessageState.DONE}
        )
        rows[Turn].append(
            {"id": f"t{number}", "thread_key": key, "run_id": f"run_{number}", "state": TurnState.FINISHED}
        )
    month = get_current_month()
    rows[Spend] = [
        {
            "month": month,
            "user_id": f"UB{n}",
            "channel_id": f"CB{c}",
            "agent_key": "helpdesk",
            "usd": Decimal(1),
        }
        for n in range(500)
        for c in range(10)
    ]
    async with Database(DatabaseSettings(database_url=database_url).database_url) as db:
        for record_type, values in rows.items():
            defaults, statement = record_type(**values[0]).model_dump(), TABLES[record_type].insert()
            await db.run(
                lambda tx: tx.connection.execute(statement, [defaults | row for row in values]).rowcount
            )


def _compute_medians(latencies):
    # The first sample warms caches and connections.
    return {metric: median(seconds[1:]) * 1000 for metric, seconds in latencies.items()}
