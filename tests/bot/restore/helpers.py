from tests.helpers import echo_messages, parse_message_texts


async def run_refund_agent(turn):
    [request, *_] = parse_message_texts(turn.input)
    if request.startswith("refund"):
        await turn.emit_text("I need an approval.")
        await turn.request_approval("refund", {"usd": 900})
    else:
        await turn.call_tool("lookup", {"request": request})
    await echo_messages(turn)


def capture_state(harness):
    posts = [(message.ts, message.content) for message in harness.slack.messages.values()]
    return posts, list(harness.console.tool_runs), harness.get_prompts(), list(harness.console.sessions)


async def delete_session(harness, root):
    await harness.send_message("!delete", thread=root)
    await harness.click_button(harness.slack.get_ephemerals("U1")[-1], "Delete")
