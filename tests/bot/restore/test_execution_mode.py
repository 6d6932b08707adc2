"""A backup can predate the discovery that the agent has no background mode."""

import pytest

from tests.backups import create_backup_file, restore_backup_file
from tests.helpers import request_restart, wait_for_fault


@pytest.mark.parametrize("backend_name", ["v3-sync"])
async def test_a_turn_that_paused_without_a_run_is_not_repeated(any_backend_harness, tmp_path):
    harness = any_backend_harness
    harness.set_script(request_restart)
    submission = harness.console.block_calls("responses.create", times=1)
    root = await harness.slack.send_message("<@UBOT> restart it")
    await wait_for_fault(submission)
    backup = create_backup_file(harness.database_url, tmp_path, is_quick=True)
    submission.release()
    await harness.wait_until_idle()

    await harness.stop()
    restore_backup_file(backup, harness.database_url, is_quick=True)
    await harness.start()
    await harness.wait_until_idle()
    await harness.click_button(harness.find_card(root, "Approve"), "Approve")

    assert (len(harness.console.turns), harness.find_card(root, "Approve")) == (1, None)
