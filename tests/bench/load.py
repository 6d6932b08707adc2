"""Concurrent load: a burst under Slack's rate limits, and many turns in flight without them."""

import asyncio
import time
from dataclasses import asdict, dataclass

from tests.bench.harness import (
    BASELINE,
    BOT,
    ResultRow,
    build_streaming_script,
    generate_prose,
    measure_alternately,
    poll_until,
    start_harness,
)
from tests.postgres import temporary_postgres

BURST_THREADS = 120
BURST_DEADLINE = 75
ANSWER_SIZE = 1_500
ANSWER_SECONDS = 8
DELTAS = 50


@dataclass(frozen=True)
class LoadResult:
    answered: int
    turns: int
    seconds: float
    cpu_ms: float
    megabytes: float
    slowest_ack: float


async def wait_for_completion(harness, roots, text, seconds):
    """Return the completion time of each thread's answer that completes within `seconds`."""
    completion_times = {}

    def is_complete():
        completion_times.update(
            {
                root: at
                for root in roots
                if root not in completion_times and (at := harness.get_completion_time(root, text))
            }
        )
        return len(completion_times) == len(roots)

    await poll_until(is_complete, seconds, interval=0.25)
    return completion_times


async def send_messages(harness, get_sender, count, seconds):
    started_at, send_tasks = time.perf_counter(), []
    for number in range(count):
        await asyncio.sleep(max(0, started_at + seconds * number / count - time.perf_counter()))
        send_tasks.append(
            asyncio.create_task(
                harness.slack.send_message("<@UBOT> my printer is stuck", **get_sender(number))
            )
        )
    return await asyncio.gather(*send_tasks)


async def measure_burst(seed):
    text, measured = generate_prose(ANSWER_SIZE, seed), []
    for program in (BOT, BASELINE):
        async with start_harness(program, rate_limits=True) as harness:
            harness.agent.script = build_streaming_script(text, ANSWER_SECONDS, DELTAS)
            roots = await send_messages(harness, harness.create_senders(60, 30), BURST_THREADS, 10)
            completion_times = await wait_for_completion(harness, roots, text, BURST_DEADLINE - 10)
            timely_count = sum(
                at - harness.get_last_turn(root).ended_at <= 0.25 for root, at in completion_times.items()
            )
            first = {
                root: replies[0].history[0][0]
                for root in roots
                if (replies := harness.slack.get_bot_replies(root))
            }
            delays = [at - harness.get_last_turn(root).first_delta_at for root, at in first.items()]
            early_counts = [sum(delay <= limit for delay in delays) for limit in (2, 4)]
            measured.append(
                (len(completion_times), timely_count, early_counts, harness.slack.rate_limited_count)
            )
    (answered, timely_count, early_counts, rate_limited_count), baseline = measured
    ratio = answered / max(1, baseline[0])
    return [
        ResultRow(
            f"Burst: complete answers of {BURST_THREADS} in {BURST_DEADLINE} s",
            f"{answered}",
            f"{baseline[0]}",
            f"{ratio:.1f}x",
            "all, and at least 3x",
            answered == BURST_THREADS and ratio >= 3,
        ),
        ResultRow(
            "Burst: complete within 0.25 s of the run's end",
            f"{timely_count}",
            f"{baseline[1]}",
            "",
            "95%",
            timely_count >= 0.95 * BURST_THREADS,
        ),
        *(
            ResultRow(
                f"Burst: first reply within {limit} s",
                f"{count}",
                f"{other}",
                "",
                f"{share:.0%}",
                count >= share * BURST_THREADS,
            )
            for limit, share, count, other in zip((2, 4), (0.5, 0.95), early_counts, baseline[2], strict=True)
        ),
        ResultRow("Burst: calls that Slack refused", f"{rate_limited_count}", f"{baseline[3]}"),
    ]


async def measure_load(program, turns, seed, arrival_seconds, deltas=DELTAS, **options):
    """Every turn blocks until all have started, so that all are in flight at once."""
    text = generate_prose(ANSWER_SIZE, seed)
    async with start_harness(program, **options) as harness:
        # Only a first start loads the migration tools.
        await harness.restart_bot()
        all_started_event, stream_text = asyncio.Event(), build_streaming_script(text, ANSWER_SECONDS, deltas)

        async def stream_and_wait(turn):
            if len(harness.console.turns) >= turns:
                all_started_event.set()
            await stream_text(turn)
            await all_started_event.wait()

        harness.agent.script, get_sender = stream_and_wait, harness.create_senders(turns // 5, turns // 10)
        async with harness.track_peak_memory() as peak:
            started_at, cpu = time.perf_counter(), harness.get_cpu_seconds()
            completion_times = await wait_for_completion(
                harness, await send_messages(harness, get_sender, turns, arrival_seconds), text, 600
            )
            # Counts what a bot does after its answer, too.
            await asyncio.sleep(2 + turns / 1000)
            cpu_ms = (harness.get_cpu_seconds() - cpu) * 1000 / turns
        seconds = max(completion_times.values(), default=started_at) - started_at
        return LoadResult(
            len(completion_times),
            len(harness.console.turns),
            seconds,
            cpu_ms,
            peak[0],
            max(harness.slack.ack_seconds),
        )


async def measure_concurrent_load(seed):
    async def compare_programs(deltas, arrival_seconds=1):
        async def measure(program):
            measured = await measure_load(program, 500, seed, arrival_seconds, deltas)
            assert measured.answered == measured.turns == 500 or program is BASELINE
            return asdict(measured)

        return [LoadResult(**measurements) for measurements in await measure_alternately(measure)]

    (bot, baseline), by_word = await compare_programs(DELTAS), await compare_programs(4 * DELTAS)
    spread = await compare_programs(DELTAS, 10)
    with temporary_postgres() as server:
        on_postgres = await measure_load(BOT, 500, seed, 1, database_url=server.create_database())
    large = await measure_load(BOT, 5_000, seed, 30)

    def row(label, field, unit, one, other, max_ratio):
        bot_value, baseline_value = getattr(one, field), getattr(other, field)
        ratio = bot_value / baseline_value
        return ResultRow(
            label,
            f"{bot_value:.1f} {unit}",
            f"{baseline_value:.1f} {unit}",
            f"{ratio:.2f}x",
            f"at most {max_ratio}x",
            ratio <= max_ratio,
        )

    return [
        ResultRow(
            "500 in flight: answered",
            f"{bot.answered}",
            f"{baseline.answered}",
            "",
            "all",
            bot.answered == 500,
        ),
        row("500 in flight: CPU a turn", "cpu_ms", "ms", bot, baseline, 0.5),
        row("500 in flight: CPU a turn, a delta a word", "cpu_ms", "ms", *by_word, 0.5),
        row("500 in flight: CPU a turn, arrivals over 10 s", "cpu_ms", "ms", *spread, 0.5),
        row("500 in flight: CPU a turn, PostgreSQL to SQLite", "cpu_ms", "ms", on_postgres, bot, 2),
        row("500 in flight: memory, arrivals over 10 s", "megabytes", "MB", *spread, 1.3),
        row("500 in flight: total time", "seconds", "s", bot, baseline, 1.1),
        row("500 in flight: memory", "megabytes", "MB", bot, baseline, 1.3),
        ResultRow(
            "5,000 in flight: answered",
            f"{large.answered}",
            "",
            "",
            "all, once",
            large.answered == large.turns == 5_000,
        ),
        ResultRow(
            "5,000 in flight: slowest ack", f"{large.slowest_ack:.2f} s", "", "", "3 s", large.slowest_ack < 3
        ),
        row("5,000 in flight, against 500: total time", "seconds", "s", large, bot, 10),
        row("5,000 in flight, against 500: memory", "megabytes", "MB", large, bot, 10),
    ]
