"""The CPU time of streaming dense Markdown, at two sizes."""

import asyncio
import time

import aiohttp

from tests.bench.harness import ResultRow, build_streaming_script, poll_until, start_harness

_DOCUMENTS = {
    "list": lambda index: f"- item {index} with **bold** text\n",
    "table": lambda index: "| a | b |\n|---|---|\n" if index == 0 else f"| row {index} | **bold** text |\n",
}
_CHARACTERS_PER_DELTA = 50
_CHARACTERS_PER_SECOND = 10_000


async def measure_streaming(_seed):
    rows = []
    for name, build_line in _DOCUMENTS.items():
        text = "".join(map(build_line, range(5_000)))
        async with start_harness() as harness:
            # CPU time is counted in ticks of 10 ms, so the small answer is repeated.
            small = await _measure_cpu(harness, text, 9_900, 5)
            large = await _measure_cpu(harness, text, 99_000, 1)
            pause = await _measure_health_checks(harness, text, 99_000)
        ratio, label = large / small, f"Streamed {name}, 99,000 against 9,900"
        rows += [
            ResultRow(
                f"{label}: CPU",
                f"{large:.2f} s",
                f"{small:.2f} s",
                f"{ratio:.1f}x",
                "at most 12x",
                ratio <= 12,
            ),
            ResultRow(
                f"Streamed {name}: slowest health check", f"{pause:.0f} ms", "", "", "50 ms", pause <= 50
            ),
        ]
    return rows


async def _prepare_answer(harness, text, size):
    """A restart renews the bot's quota for streams, and a first answer loads the Markdown parser."""
    await harness.restart_bot()
    _set_answer(harness, text[:11_000])
    await _wait_for_answer(harness)
    _set_answer(harness, text[:size])


def _set_answer(harness, text):
    harness.agent.script = build_streaming_script(
        text, len(text) / _CHARACTERS_PER_SECOND, len(text) // _CHARACTERS_PER_DELTA
    )


async def _measure_cpu(harness, text, size, answer_count):
    """Return the bot's CPU seconds for one answer."""
    await _prepare_answer(harness, text, size)
    cpu_seconds = harness.get_cpu_seconds()
    for _ in range(answer_count):
        await _wait_for_answer(harness)
    return (harness.get_cpu_seconds() - cpu_seconds) / answer_count


async def _measure_health_checks(harness, text, size):
    """Return the milliseconds of the slowest health check during an answer."""
    await _prepare_answer(harness, text, size)
    answer_task, durations = asyncio.create_task(_wait_for_answer(harness)), []
    async with aiohttp.ClientSession() as client:
        while not answer_task.done():
            started_at = time.perf_counter()
            await (await client.get(f"{harness.url}/healthz")).read()
            durations.append(time.perf_counter() - started_at)
            await asyncio.sleep(0.005)
    return max(durations) * 1000


async def _wait_for_answer(harness):
    root = await harness.slack.send_message("<@UBOT> list them")

    def is_complete():
        """Only the last message has the rating buttons."""
        replies = harness.slack.get_bot_replies(root)
        return replies and any(block["type"] == "context_actions" for block in replies[-1].blocks)

    assert await poll_until(is_complete, 30)
