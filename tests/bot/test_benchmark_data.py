"""The benchmarks write rows directly, and are too slow to show in CI that the schema has changed."""

from storage.records import Feedback, Thread
from tests.bench.idle import insert_idle_threads
from tests.bench.reports import fill_report_tables


async def test_the_generated_rows_fit_the_schema(harness):
    await insert_idle_threads(harness.database_url, 3)
    await fill_report_tables(harness.database_url, 3)
    assert (len(await harness.get_rows(Thread)), len(await harness.get_rows(Feedback))) == (3, 3)
