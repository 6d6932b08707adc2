"""The CPU time and peak memory of exporting a million rows."""

import json
import tempfile
from functools import partial

from sqlalchemy import text

from bot.settings import DatabaseSettings
from bot.testing.console import FakeConsole
from bot.testing.slack import FakeSlack
from storage.database import Database
from tests.bench.harness import ResultRow
from tests.postgres import find_postgres_bin_directory, temporary_postgres
from tests.resource_usage import measure_command
from tests.setup.shell import Shell

ROW_COUNT = 1_000_000
# Every 2,000th event has a megabyte of arguments.
_LARGE_ROW_INTERVAL = 2_000
_MAX_MEGABYTES = 200
_CSV_EXPORTS = [("audit", "csv"), ("spend", "csv"), ("feedback", "csv")]


def _fill_tables(row_count, tx):
    """In SQL, because inserting from Python takes longer than the exports."""

    def quote_json(value):
        return f"CAST({value} AS JSON)" if tx.connection.dialect.name == "postgresql" else value

    at, key = "1750000000 + i * 30", "'T0123456789:C0123456789:' || (1750000000 + i * 30) || '.000100'"
    event_id, user_id = "'act_00000000000000' || (1000000000 + i)", "'U' || (1000000000 + i % 2000)"
    note = f"CASE WHEN i % {_LARGE_ROW_INTERVAL} = 0 THEN :large_note ELSE :note END"
    arguments = quote_json(f"""'{{"order": ' || i || ', "amount": "125.00", "note": ' || {note} || '}}'""")
    link = "'https://acme.slack.com/archives/C0123456789/p1750000000000200?thread_ts=1750000000.000100'"
    empty, tool, comment = (quote_json(f"'{json.dumps(each)}'") for each in ("", "refund_order", "Çok uzun"))
    no_copies, reasons = quote_json("'{}'"), quote_json("""'["too_long"]'""")
    values_by_table = {
        "audit_event (id, at, kind, user_id, reason, thread_key, action_id, requester_id, "
        "tool, rule, summary)": (
            f"{event_id}, {at}, 'approved', {user_id}, '', {key}, {event_id}, {user_id}, "
            f"{tool}, {empty}, {empty}"
        ),
        "audit_detail (event_id, thread_key, at, arguments, comment, copies)": (
            f"{event_id}, {key}, {at}, {arguments}, {comment}, {no_copies}"
        ),
        "feedback (turn_id, at, thread_key, user_id, agent_key, link, rating, reasons, comment)": (
            f"{event_id}, {at}, {key}, {user_id}, 'helpdesk', {link}, 'down', {reasons}, {comment}"
        ),
        "spend (month, user_id, channel_id, agent_key, team_id, usd)": (
            f"'2026-0' || (i % 9 + 1), {user_id}, 'C' || (1000000000 + i / 2000), "
            f"'helpdesk', 'T1', i % 9973 * 100000"
        ),
    }
    numbers = (
        f"WITH RECURSIVE numbers(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM numbers WHERE i < {row_count})"
    )
    notes = {
        "note": json.dumps("Paid twice for the order to 東京. " * 4),
        "large_note": json.dumps("x" * 10**6),
    }
    for table, values in values_by_table.items():
        tx.connection.execute(text(f"{numbers} INSERT INTO {table} SELECT {values} FROM numbers"), notes)
    if tx.connection.dialect.name == "postgresql":
        # Autovacuum would have done this for tables that grew over time.
        tx.connection.execute(text("ANALYZE"))


async def fill_report_tables(url, row_count):
    async with Database(DatabaseSettings(database_url=url).database_url) as db:
        await db.migrate()
        await db.run(partial(_fill_tables, row_count))


async def _measure_database(shell, name, url, exports):
    await fill_report_tables(url, ROW_COUNT)
    results = []
    for command, output_format in exports:
        seconds, megabytes = await measure_command(
            shell, command, "--format", output_format, DATABASE_URL=url
        )
        label = f"{ROW_COUNT:,} rows, {command} as {output_format}, {name}"
        target, is_met = f"{_MAX_MEGABYTES} MB", megabytes < _MAX_MEGABYTES
        results.append(ResultRow(f"{label}: CPU", f"{seconds:.1f} s"))
        results.append(ResultRow(f"{label}: RSS", f"{megabytes:.0f} MB", target=target, is_met=is_met))
    return results


async def measure_exports(_seed):
    async with FakeSlack() as slack, FakeConsole() as console:
        with tempfile.TemporaryDirectory() as directory:
            shell = Shell(directory, slack, console)
            exports = [("audit", "table"), ("audit", "json"), *_CSV_EXPORTS]
            results = await _measure_database(shell, "SQLite", f"sqlite:///{directory}/bot.db", exports)
            if find_postgres_bin_directory():
                with temporary_postgres() as server:
                    results += await _measure_database(
                        shell, "PostgreSQL", server.create_database(), _CSV_EXPORTS
                    )
    return results
