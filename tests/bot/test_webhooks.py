"""The Console's webhooks wake threads. Polling is disabled, so that it cannot hide a failure."""

import json
import time

import aiohttp
import pytest

from bot.testing.console.webhooks import WebhookEndpoint
from tests.bot.approval_helpers import create_approval_card, get_only_action_id
from tests.helpers import on_both_databases, wait_for_reply


async def start_with_webhook(harness, events=("session.idled",)):
    endpoint = harness.console.webhooks.add_endpoint(events=events)
    timing = {"poll_interval": 1e9, "pause_poll_interval": 1e9}
    await harness.start(timing=timing, cognipeer_webhook_secret=endpoint.secret)
    endpoint.url = f"{harness.url}/cognipeer/events"
    return endpoint


async def post_body(url, body, signature):
    headers = {"x-cognipeer-signature": signature} if signature else {}
    async with aiohttp.ClientSession() as http, http.post(url, data=body, headers=headers) as response:
        return response.status


@on_both_databases
@pytest.mark.parametrize(
    ("console", "events"), [({}, ["session.idled"]), ({"api_version": 3}, ["*"])], indirect=["console"]
)
async def test_a_decision_in_the_console_is_shown_once(unstarted_harness, events):
    harness = unstarted_harness
    endpoint = await start_with_webhook(harness, events)
    root, card = await create_approval_card(harness)
    await harness.console.wait_until(lambda: ("session.idled", 200) in endpoint.attempts)
    await harness.wait_until_idle()
    harness.console.resolve_in_dashboard(get_only_action_id(harness), {"decision": "allow"})
    await wait_for_reply(harness.slack, root, "Got allow.")
    await harness.wait_until_idle()

    assert "Approved in the Console" in card.content
    assert harness.get_replies(root)[2:] == ["Got allow."]


async def test_only_a_valid_request_wakes_the_thread_of_a_reminder(unstarted_harness):
    harness = unstarted_harness
    endpoint = await start_with_webhook(harness, events=())
    root = await harness.mention_bot()
    session = harness.get_session(root)
    harness.set_script(lambda turn: turn.emit_text("It is time."))
    turn = harness.console.run_reminder(session.id, "REMINDER")
    await harness.console.wait_until(lambda: turn.run.final)
    body, foreign_body = (
        json.dumps(harness.console.webhooks.build_event("session.idled", each, {})).encode()
        for each in (session, harness.console.add_session())
    )
    now = time.time()
    for content, signature, expected in [
        (body, None, 401),
        (body, "t=now,v1=é", 401),
        (body, WebhookEndpoint("", ()).sign_body(body, now), 401),
        (body + b" ", endpoint.sign_body(body, now), 401),
        *((body, endpoint.sign_body(body, now + offset), 401) for offset in (-600, 600)),
        *(
            (each, endpoint.sign_body(each, now), status)
            for each, status in [
                (body + b" " * 300_000, 413),
                (b"[", 400),
                (b'{"type": "other.event", "data": {}}', 200),
                (foreign_body, 200),
            ]
        ),
    ]:
        assert await post_body(endpoint.url, content, signature) == expected
    await harness.wait_until_idle()
    assert harness.get_replies(root) == ["Done."]

    for _ in range(2):
        assert await post_body(endpoint.url, body, endpoint.sign_body(body, now)) == 200
        await harness.wait_until_idle()
    assert harness.get_replies(root) == ["Done.", "It is time."]
    assert endpoint.secret not in str(harness.logs)


async def test_the_route_does_not_exist_without_a_secret(harness):
    assert await post_body(f"{harness.url}/cognipeer/events", b"{}", None) == 404
