from dataclasses import replace

import pytest

FINANCE_POLICY = """
[agents.finance]
users = ["@finance"]
channels = ["CFIN"]
direct_messages = true
thread_budget_usd = 10
prompts = ["Which invoices are overdue?"]
"""


@pytest.fixture
def policy_path(tmp_path):
    return tmp_path / "policy.toml"


@pytest.fixture
def start_with_policy(unstarted_harness, policy_path):
    """U1 and U2 are in @finance. U2, U3 and U4 are in @finance-leads."""
    slack, console = unstarted_harness.slack, unstarted_harness.console
    slack.add_user("U4")
    slack.add_channel("CFIN")
    slack.add_channel("CAPPROVALS")
    slack.groups = {"S1": ["U1", "U2"], "S2": ["U2", "U3", "U4"]}
    slack.group_handles = {"S1": "finance", "S2": "finance-leads"}
    console.agents["finance"] = replace(console.agents["helpdesk"], key="finance", name="Finance")

    async def start_bot(text, **settings):
        policy_path.write_text(text)
        await unstarted_harness.start(bot_policy_file=policy_path, **settings)
        return unstarted_harness

    return start_bot


@pytest.fixture
def change_policy(unstarted_harness, policy_path):
    async def reload_policy(text):
        policy_path.write_text(text)
        await unstarted_harness.service.app.policies.reload_policy()
        await unstarted_harness.wait_until_idle()

    return reload_policy
