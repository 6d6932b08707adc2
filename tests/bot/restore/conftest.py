import time

import pytest

from tests.backups import create_backup_file, restore_backup_file
from tests.bot.restore.helpers import run_refund_agent


@pytest.fixture
def harness(any_backend_harness):
    any_backend_harness.set_script(run_refund_agent)
    return any_backend_harness


@pytest.fixture
def create_backup(harness, tmp_path):
    async def create():
        """Return a function that restores the backup, as if more than a minute had passed."""
        db = harness.service.app.db
        await db.run(lambda tx: tx.backfills.swap_last_online_time(time.time() - 70))
        backup = create_backup_file(harness.database_url, tmp_path, is_quick=True)
        await db.run(lambda tx: tx.backfills.swap_last_online_time(time.time()))

        async def restore_and_start(waits=True):
            await harness.stop()
            restore_backup_file(backup, harness.database_url, is_quick=True)
            await harness.start()
            await harness.service.app.db.run(lambda tx: tx.backfills.add_for_workspace(time.time() - 70))
            if waits:
                await harness.wait_until_idle()

        return restore_and_start

    return create
