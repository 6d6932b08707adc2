"""Reads the event stream with which API version 4 answers a message."""

from collections.abc import Callable
from typing import Any

from httpx_sse import EventSource

from bot.console.errors import ConsoleUnavailableError, build_error
from bot.console.models import Response

_TERMINAL_EVENTS = {"response.completed", "response.incomplete", "response.failed"}


async def read_response_stream(
    source: EventSource, on_run: Callable[[str], None], on_text: Callable[[str], bool]
) -> Response:
    """Return the latest response in the stream. Raise if it has only an `error` frame, or is empty."""
    latest: Response | None = None
    failure: dict[str, Any] | None = None
    async for frame in source.aiter_sse():
        if frame.event == "response.output_text.delta":
            if not on_text(frame.json()["delta"]) and latest:
                break
        elif frame.event == "error":
            failure = frame.json()
        elif frame.event == "response.created" or frame.event in _TERMINAL_EVENTS:
            latest = Response.model_validate(frame.json().get("response"))
            if frame.event == "response.created" and latest.cognipeer and latest.cognipeer.run_id:
                on_run(latest.cognipeer.run_id)
    if latest:
        return latest
    raise build_error(200, failure) if failure else ConsoleUnavailableError(200, "empty_stream")
