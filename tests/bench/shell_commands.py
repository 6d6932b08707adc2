"""Times the operator's commands on a small and a large database. Each time includes the start of Python."""

import asyncio
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.bench.harness import format_duration, measure_on_each_database, poll_until, start_harness
from tests.bench.idle import insert_idle_threads
from tests.bench.reports import fill_report_tables
from tests.setup.shell import Shell

_RULE = '[[approvals]]\ntool = "refund_*"\nwhen = "args.amount > {}"\n'


async def measure_shell_commands(_seed):
    async def measure_database(create_database):
        small, large = [await _measure_size(create_database, row_count) for row_count in (100, 100_000)]
        return {f"`{name}`": f"{small[name]}, {large[name]}" for name in small}

    return await measure_on_each_database("With 100 and 100,000 threads and report rows", measure_database)


async def _measure_size(create_database, row_count):
    async with start_harness(database_url=create_database()) as harness:
        slack, measurements = harness.slack, {}
        root = await slack.send_message("<@UBOT> hi", user="U2")
        await poll_until(lambda: slack.get_bot_replies(root))
        await harness.stop()
        await insert_idle_threads(harness.database_url, row_count)
        await fill_report_tables(harness.database_url, row_count)
        with TemporaryDirectory() as directory:
            shell, policy_path = Shell(directory, slack, harness.console), Path(directory, "policy.toml")
            shell.program, shell.env["DATABASE_URL"] = (
                [sys.executable, "-B", "-m", "bot.cli"],
                harness.database_url,
            )
            await asyncio.to_thread(
                policy_path.write_text, "".join(map(_RULE.format, range(row_count // 100)))
            )
            for name, args in {
                "doctor": ["doctor"],
                "explain": ["explain", slack.get_permalink(root)],
                "audit --user": ["audit", "--user", "U1000000007"],
                "spend --by agent": ["spend", "--by", "agent"],
                "policy check": ["policy", "check", policy_path],
                "policy explain": [
                    "policy",
                    "explain",
                    "--file",
                    policy_path,
                    "--agent",
                    "helpdesk",
                    "--tool",
                    "refund_1",
                ],
                "db copy": ["db", "copy", harness.database_url, create_database() or f"{directory}/copy.db"],
                "erase": ["erase", "U2", "--yes"],
                "rebind": ["rebind", "--yes"],
            }.items():
                if name == "rebind":
                    slack.install_in_org("T1")
                started_at, result = time.perf_counter(), await shell.run(*args)
                measurements[name] = format_duration(time.perf_counter() - started_at)
                assert result.code == 0, result
        return measurements
