"""Times the remaining features with small and large inputs, on both transports and both databases."""

import asyncio
import subprocess
import sys
import time
from statistics import median

from tests.bench import idle, load
from tests.bench.harness import (
    BOT,
    MEGABYTE,
    ROOT,
    ResultRow,
    build_streaming_script,
    format_duration,
    generate_prose,
    measure_on_each_database,
    poll_until,
    start_harness,
)
from tests.bench.idle import measure_time_to_call
from tests.helpers import SESSION_METADATA

RESET_SESSIONS = 5_000
_SAMPLES = 7


async def measure_features(seed):
    async def measure_transports(create_database):
        socket_mode, http = [
            await _measure_configuration(seed, lambda: {"http": is_http, "database_url": create_database()})
            for is_http in (False, True)
        ]
        return {name: f"{socket_mode[name]} | {http[name]}" for name in socket_mode}

    rows = await measure_on_each_database("Features, over Socket Mode and HTTP", measure_transports)
    return [*rows, ResultRow("`--help`", format_duration(_measure_help()))]


async def _measure_configuration(seed, build_options):
    async with start_harness(**build_options()) as harness:
        measurements = {"Start-up, on an empty database": format_duration(harness.start_seconds)}
        latencies = await idle.measure_conversation(harness, seed) | await idle.measure_clicks(harness)
        measurements |= {f"Idle: {metric}": format_duration(ms / 1000) for metric, ms in latencies.items()}
        measurements |= {
            f"`{command}`": format_duration(seconds)
            for command, seconds in (await _measure_commands(harness)).items()
        }
        for size in (10_000, 90_000, MEGABYTE):
            measurements[f"An answer of {size:,} characters"] = format_duration(
                await _measure_answer(harness, generate_prose(size, seed))
            )
        for replies in (10, 1_000):
            measurements[f"A mention under {replies:,} replies"] = format_duration(
                await _measure_long_thread(harness, replies, seed)
            )
        measurements |= await measure_links(harness, seed)
        harness.agent.max_file_size_mb = 50
        for size, count in ((10_000, 1), (50 * MEGABYTE, 1), (50 * MEGABYTE, 20)):
            seconds, growth = await _measure_files(harness, size, count)
            measurements[f"{count} file(s) of {size:,} bytes"] = (
                f"{format_duration(seconds)}, +{growth:.0f} MB"
            )
    async with start_harness(**build_options()) as harness:
        measurements[f"A reset of {RESET_SESSIONS:,} sessions"] = format_duration(
            await _measure_reset(harness, build_options()["database_url"])
        )
    result = await load.measure_load(BOT, 500, seed, 1, **build_options())
    return measurements | {
        "500 in flight: time, CPU a turn": f"{format_duration(result.seconds)}, {result.cpu_ms:.0f} ms"
    }


async def _measure_commands(harness):
    slack, samples = harness.slack, {}
    harness.agent.script = build_streaming_script("Done.", 0, 1)
    for _ in range(_SAMPLES):
        root = await slack.send_message("<@UBOT> hi")
        await poll_until(lambda: harness.get_completion_time(root, "Done."))
        await asyncio.sleep(0.1)
        link = slack.get_permalink(root)
        for text in (
            "help",
            "list",
            "spend",
            "agents",
            "use helpdesk",
            *(f"{command} {link}" for command in ("status", "why", "budget 9", "stop", "reset", "delete")),
        ):
            user = "UADMIN" if text.startswith(("use", "reset")) else "U1"
            samples.setdefault(text.split()[0], []).append(
                await measure_time_to_call(slack, "response_url", slack.run_command(text, user))
            )
        confirmation_click = slack.click_button(slack.get_ephemerals("U1")[-1], "Delete")
        samples.setdefault("delete, confirmed", []).append(
            await measure_time_to_call(slack, "response_url", confirmation_click)
        )
        samples.setdefault("App Home", []).append(
            await measure_time_to_call(slack, "views.publish", slack.open_home())
        )
    return {command: median(seconds) for command, seconds in samples.items()}


async def _measure_answer(harness, text):
    """Return the seconds from the end of the run to the last message or the file upload."""
    slack, uploads = harness.slack, len(harness.slack.uploads)
    harness.agent.script = build_streaming_script(text, 0.5, len(text) // 100)
    root = await slack.send_message("<@UBOT> write it all")
    if len(text) < MEGABYTE // 2:
        return (
            await poll_until(lambda: harness.get_completion_time(root, text))
            - harness.get_last_turn(root).ended_at
        )
    await poll_until(lambda: len(slack.uploads) > uploads)
    return slack.get_calls("files.completeUploadExternal")[-1].at - harness.get_last_turn(root).ended_at


async def _post_thread(slack, replies, seed, channel="C1"):
    root = await slack.send_message("an outage", channel=channel, deliver=False)
    for number in range(replies):
        await slack.send_message(
            generate_prose(200, seed + number), ("U1", "U2", "U3")[number % 3], thread=root, deliver=False
        )
    return root


async def _measure_long_thread(harness, replies, seed):
    slack = harness.slack
    harness.agent.script = build_streaming_script("Done.", 0, 1)
    root = await _post_thread(slack, replies, seed)
    return await measure_time_to_call(
        harness.console, "responses.create", slack.send_message("<@UBOT> sum up", thread=root)
    )


async def measure_links(harness, seed):
    """Time a mention until its turn is submitted, and count its lookups in `conversations.*`."""
    slack, measurements = harness.slack, {}
    harness.agent.script = build_streaming_script("Done.", 0, 1)

    async def build_request(count, replies):
        roots = [await _post_thread(slack, replies, seed, "C2") for _ in range(count)]
        return f"<@UBOT> sum up {' '.join(map(slack.get_permalink, roots))}"

    for count, replies in ((1, 10), (1, 1_000), (5, 10)):
        text, call_count = await build_request(count, replies), len(slack.get_calls("conversations.*"))
        seconds = await measure_time_to_call(harness.console, "responses.create", slack.send_message(text))
        measurements[f"{count} link(s) to {replies:,} replies"] = (
            f"{format_duration(seconds)}, {len(slack.get_calls('conversations.*')) - call_count} calls"
        )
    text, call_count = await build_request(5, 10), len(slack.get_calls("conversations.replies"))
    fault = slack.block_calls("conversations.replies", times=5)
    await slack.send_message(text)
    await asyncio.sleep(1)
    measurements["5 links: reads in flight at once"] = str(
        len(slack.get_calls("conversations.replies")) - call_count
    )
    fault.release()
    turn_count = len(harness.console.turns)
    await poll_until(lambda: len(harness.console.turns) > turn_count)
    return measurements


async def _measure_files(harness, size, count):
    """Seconds until the last reaches the agent, and how much the bot's memory grew."""
    slack, content, turns = harness.slack, b"x" * size, len(harness.console.turns)
    async with harness.track_peak_memory() as peak:
        before, started_at = peak[0], time.perf_counter()
        for _ in range(count):
            await slack.send_message(
                "<@UBOT> read", files=[slack.add_file("big.bin", content, "application/zip")]
            )
        await poll_until(lambda: len(harness.console.turns) == turns + count)
    assert all(len(turn.files[0].content) == size for turn in harness.console.turns[turns:])
    return harness.console.turns[-1].started_at - started_at, peak[0] - before


async def _measure_reset(harness, empty_database_url):
    """The bot discovers the sessions when it rebuilds its threads from the Console."""
    slack, console = harness.slack, harness.console
    for number in range(RESET_SESSIONS):
        console.add_session(metadata=SESSION_METADATA | {"thread_ts": f"{1_700_000_000 + number}.000100"})
    await harness.stop()
    harness.database_url = empty_database_url or f"{harness.database_url}.empty"
    await harness.start()
    started_at = time.perf_counter()
    await measure_time_to_call(slack, "response_url", slack.run_command("reset all", "UADMIN"))
    question = await poll_until(lambda: slack.get_ephemerals("UADMIN") and slack.get_ephemerals("UADMIN")[-1])
    await slack.click_button(question, "Reset", "UADMIN")
    await poll_until(lambda: "reset is done" in question.content, 900)
    assert not console.sessions
    return question.history[-1][0] - started_at


def _measure_help():
    samples = []
    for _ in range(_SAMPLES):
        started_at = time.perf_counter()
        subprocess.run([sys.executable, "-m", "bot.cli", "--help"], cwd=ROOT, check=True, capture_output=True)
        samples.append(time.perf_counter() - started_at)
    return median(samples)
