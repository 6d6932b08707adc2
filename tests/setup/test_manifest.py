"""The manifest grants what the source uses, and nothing else."""

import ast
import re
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

from bot import manifest
from bot.settings import ManifestSettings
from bot.testing.slack import EVENT_SCOPES, METHOD_SCOPES
from tests.setup.shell import ROOT

SHIPPED = yaml.safe_load((ROOT / "manifest.yml").read_text())
GRANTED = set(SHIPPED["oauth_config"]["scopes"]["bot"])
SUBSCRIBED = set(SHIPPED["settings"]["event_subscriptions"]["bot_events"])
# These scopes serve a feature of the app rather than a method or an event.
FEATURE_SCOPES = {"slash_commands": "commands", "agent_view": "assistant:write"}


@pytest.fixture(scope="module")
def source():
    paths = (
        set(ROOT.glob("bot/**/*.py"))
        - {*ROOT.glob("bot/demo/**/*.py"), *ROOT.glob("bot/testing/**/*.py")}
        - {ROOT / "bot/manifest.py"}
    )
    return [node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))]


def find_literals(nodes):
    return {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def find_first_arguments(source, *names):
    """Also finds the methods and events that the fake Slack server does not implement."""
    calls = (node for node in source if isinstance(node, ast.Call) and node.args)
    return find_literals(call.args[0] for call in calls if getattr(call.func, "attr", None) in names)


@pytest.fixture(scope="module")
def methods(source):
    return (find_literals(source) & METHOD_SCOPES.keys()) | find_first_arguments(
        source, "call", "call_best_effort", "call_read", "iterate_pages"
    )


@pytest.fixture(scope="module")
def events(source):
    named = (find_literals(source) & {"message", *EVENT_SCOPES}) | find_first_arguments(source, "event")
    return (named - {"message"}) | {event for event in EVENT_SCOPES if event.split(".")[0] in named}


def test_every_method_that_the_bot_calls_is_granted(methods):
    assert methods <= METHOD_SCOPES.keys()
    assert [method for method in methods if not GRANTED.issuperset(METHOD_SCOPES[method])] == []


def test_the_bot_handles_exactly_the_events_that_it_subscribes_to(events):
    org_manifest = manifest.build_manifest(ManifestSettings(), is_org_wide=True)
    assert events == set(org_manifest["settings"]["event_subscriptions"]["bot_events"])
    assert events - {"team_access_granted", "team_access_revoked"} == SUBSCRIBED


async def test_only_the_org_manifest_enables_org_deployment(shell):
    assert yaml.safe_load((await shell.run("manifest", "--org")).out)["settings"]["org_deploy_enabled"]
    assert "org_deploy_enabled" not in SHIPPED["settings"]


def test_the_scopes_are_exactly_those_in_use(methods, events):
    used = {scope for feature, scope in FEATURE_SCOPES.items() if feature in SHIPPED["features"]}
    assert used.union(*map(METHOD_SCOPES.get, methods), *map(EVENT_SCOPES.get, events)) == GRANTED


def test_the_manifest_covers_dms_group_dms_files_interactivity_and_the_messages_tab():
    assert {"message.im", "message.mpim"} <= SUBSCRIBED
    assert {"im:history", "mpim:history", "files:read", "files:write"} <= GRANTED
    assert SHIPPED["settings"]["interactivity"]["is_enabled"]
    tabs = SHIPPED["features"]["app_home"]
    assert tabs["messages_tab_enabled"] and not tabs["messages_tab_read_only_enabled"]


def test_the_setup_page_explains_every_scope():
    page = (ROOT / "docs/slack-setup.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\| `(\S+)` \|", page, re.MULTILINE)) == GRANTED


def test_allowing_guests_drops_the_agent_view():
    text = manifest.format_yaml(manifest.build_manifest(ManifestSettings(bot_allow_guests=True)))
    assert not re.search("agent_view|assistant:write|agent_session_stopped|app_context_changed", text)


async def test_the_command_prints_the_shipped_file_without_credentials(shell):
    result = await shell.run("manifest", SLACK_BOT_TOKEN=None, SLACK_APP_TOKEN=None, COGNIPEER_API_KEY=None)
    assert result.out == (ROOT / "manifest.yml").read_text()
    assert parse_qs(urlsplit(result.err.split()[-1]).query)["manifest_yaml"] == [result.out]


@pytest.mark.parametrize("url", ["https://bot.example/", "https://bot.example/slack/events/"])
async def test_a_url_sends_everything_to_one_endpoint(shell, url):
    app = yaml.safe_load((await shell.run("manifest", "--url", url, BOT_COMMAND="/ask")).out)
    settings, (command,) = app["settings"], app["features"]["slash_commands"]
    assert not settings["socket_mode_enabled"]
    assert command["command"] == "/ask"
    assert {
        command["url"],
        settings["interactivity"]["request_url"],
        settings["event_subscriptions"]["request_url"],
    } == {"https://bot.example/slack/events"}


async def test_a_url_that_slack_would_not_call_is_refused(shell):
    result = await shell.run("manifest", "--url", "bot.example")
    assert (result.code, result.out) == (2, "")
    assert "https://" in result.err


async def test_the_mention_event_can_be_left_out(shell):
    app = yaml.safe_load((await shell.run("manifest", "--no-mention-event")).out)
    assert set(app["settings"]["event_subscriptions"]["bot_events"]) == SUBSCRIBED - {"app_mention"}
