"""Runs one call of a read tool, and builds a result that the Console accepts."""

import json
import time
from collections import Counter
from contextlib import aclosing
from dataclasses import dataclass, replace
from datetime import tzinfo
from typing import NamedTuple

from bot.client_tools.arguments import ArgumentError, ChannelQuery, Query, build_cursor, parse_query
from bot.client_tools.declarations import TOOL_NAMES
from bot.console.models import PendingAction
from bot.prompts.clock import format_time, get_time_zone
from bot.prompts.slack_reader import Quote, ReadError, ReadRecord, SlackReader
from bot.slack import history
from bot.slack.client import Json
from bot.views import reading
from storage.records import Thread

MAX_READS_PER_TURN = 10
MAX_OUTPUT_BYTES = 65_536
_PAGE_SIZE = 200
# For the fields around `messages`.
_ENVELOPE_BYTES = 1_024
_MAX_LISTED_FILES = 20
_MAX_NAME_LENGTH = 100
# Seconds before the action's expiry at which a read ends, so that its error still arrives.
_EXPIRY_MARGIN = 3


class ToolResult(NamedTuple):
    """`resolution` is the body for the Console. Invalid arguments name no source, and have no `record`."""

    resolution: Json
    asker_id: str | None
    record: ReadRecord | None = None


def is_read_call(action: PendingAction) -> bool:
    return action.kind == "client_tool" and action.tool_name in TOOL_NAMES


@dataclass(frozen=True)
class ReadTools:
    reader: SlackReader

    async def run_call(
        self, thread: Thread, asker_id: str | None, action: PendingAction, call_number: int
    ) -> ToolResult:
        """`call_number` counts the turn's calls from 1."""
        installation, summary = self.reader.installation, str(action.tool_name)
        try:
            if call_number > MAX_READS_PER_TURN:
                raise ReadError("too_many_reads")
            async with self.reader.limit_read(_get_remaining_seconds(action)):
                zone = get_time_zone(await installation.directory.get_user(asker_id) if asker_id else None)
            query = parse_query(str(action.tool_name), action.args, thread.channel_id, zone)
            summary, channel_id = (
                f"{summary} {query.source}",
                installation.resolve_channel_id(query.channel_id),
            )
            if not await self.reader.filter_readable(thread, asker_id, [channel_id]):
                raise ReadError("refused")
            async with self.reader.limit_read(_get_remaining_seconds(action)):
                output = await self._build_output(
                    thread, query, await self._fetch_page(thread, channel_id, query), zone
                )
        except ArgumentError as error:
            return ToolResult({"error": str(error)}, asker_id)
        except ReadError as error:
            message = f"Not read. The Slack app says: {reading.FAILURES[error.reason]}"
            return ToolResult({"error": message}, asker_id, ReadRecord(action.id, summary, error.reason))
        summary = f"{summary}: {len(output['messages'])} messages"
        return ToolResult({"output": output}, asker_id, ReadRecord(action.id, summary))

    async def _fetch_page(self, thread: Thread, channel_id: str, query: Query) -> history.HistoryPage:
        slack = self.reader.installation.get_client(thread)
        if isinstance(query, ChannelQuery):
            return await history.fetch_channel_page(slack, channel_id, query.oldest, query.latest, _PAGE_SIZE)
        link = replace(query.link, channel=channel_id)
        return await history.fetch_thread_page(slack, link, _PAGE_SIZE, query.after_ts)

    async def _build_output(
        self, thread: Thread, query: Query, page: history.HistoryPage, zone: tzinfo
    ) -> Json:
        items, omitted, remaining_bytes = list[Json](), Counter[str](), MAX_OUTPUT_BYTES - _ENVELOPE_BYTES
        last_ts = page.messages[-1]["ts"] if page.has_more and page.messages else None
        async with aclosing(
            self.reader.iterate_quotes(thread, page.channel_id, page.messages, omitted)
        ) as quotes:
            async for quote in quotes:
                item = _build_item(quote, zone)
                if (remaining_bytes := remaining_bytes - _measure_bytes(item) - len(", ")) < 0:
                    # The next page starts at this message.
                    last_ts = page.messages[page.messages.index(quote.message) - 1]["ts"]
                    break
                items.append(item)
        output = {
            "channel": page.channel_id,
            "current_time": format_time(time.time(), zone),
            "time_zone": str(zone),
            "messages": items,
            "note": reading.describe_omitted_messages(omitted.items()),
            "next_cursor": last_ts and build_cursor(query, last_ts),
        }
        return {name: value for name, value in output.items() if value or name == "messages"}


def _build_item(quote: Quote, zone: tzinfo) -> Json:
    message, entry, permalink = quote
    file_names = [str(file.get("name") or file.get("title") or "unnamed") for file in entry.files]
    optional_fields = {
        "reply_count": message.get("reply_count"),
        "files": [name[:_MAX_NAME_LENGTH] for name in file_names[:_MAX_LISTED_FILES]],
        "left_out": [omission[:_MAX_NAME_LENGTH] for omission in entry.omissions[:_MAX_LISTED_FILES]],
    }
    item = {
        "author": entry.author_name[:_MAX_NAME_LENGTH],
        "author_id": entry.author_id,
        "time": format_time(message["ts"], zone),
        "permalink": permalink,
        "text": entry.text,
    } | {name: value for name, value in optional_fields.items() if value}
    # JSON takes up to six bytes for a character, and every message must fit a page.
    while _measure_bytes(item) > MAX_OUTPUT_BYTES - 2 * _ENVELOPE_BYTES:
        item |= {"text": item["text"][: len(item["text"]) // 2], "is_truncated": True}
    return item


def _measure_bytes(value: Json) -> int:
    return len(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def _get_remaining_seconds(action: PendingAction) -> float | None:
    """Allow at least a second, since the Console's clock may differ from this one."""
    return max(action.expires_at.timestamp() - time.time() - _EXPIRY_MARGIN, 1) if action.expires_at else None
