"""Adds to a request the threads that it links to and, in a DM, what its author is viewing."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import tzinfo

from bot.prompts.clock import format_time
from bot.prompts.format import PromptEntry
from bot.prompts.slack_reader import Quote, ReadError, ReadRecord, SlackReader
from bot.prompts.thread_context import MAX_CONTEXT_LENGTH
from bot.runtime.lease import ThreadLease
from bot.runtime.output import ThreadOutput
from bot.slack import history
from bot.slack.client import SlackError
from bot.slack.links import Permalink, build_permalink, find_permalinks, parse_viewed_location
from bot.views import reading
from storage.records import Message, Thread

MAX_LINKS = 5
_MAX_QUOTED_MESSAGES = 200
_MAX_THREAD_SIZE = 5 * history.MAX_PAGE_SIZE


@dataclass
class _Reading:
    """`gap` tells the asker what the agent lacks about `subject`."""

    subject: str
    record: ReadRecord
    entries: list[PromptEntry] = field(default_factory=list)
    gap: str = ""


@dataclass(frozen=True)
class LinkReader:
    reader: SlackReader

    async def read_references(
        self, lease: ThreadLease, output: ThreadOutput, batch: Sequence[Message], zone: tzinfo
    ) -> list[PromptEntry]:
        """Audit each read, and tell the author of `batch` privately what was left out."""
        thread, asker_id, request_ts = lease.thread, batch[0].author_id, batch[0].ts
        links, viewed = self._find_links(batch), self._find_viewed_location(thread, batch)
        if not links and not viewed:
            return []
        channel_ids = {link.channel for link in [*links[:MAX_LINKS], *filter(None, [viewed])]}
        readable_ids = await self.reader.filter_readable(thread, asker_id, channel_ids)
        links_by_thread: dict[tuple[str, str], list[Permalink]] = {}
        for link in links[:MAX_LINKS]:
            links_by_thread.setdefault((link.channel, link.thread_ts or link.ts), []).append(link)

        async def read_links(group: list[Permalink]) -> _Reading:
            source = f"{group[0].channel} {group[0].thread_ts or group[0].ts}"
            subject = ", ".join(reading.format_link_subject(links.index(link) + 1) for link in group)
            result = _Reading(subject, ReadRecord(f"{request_ts} {source}", f"link {source}"))
            if group[0].channel not in readable_ids:
                return _fail_reading(result, "refused")
            try:
                async with self.reader.limit_read():
                    max_length = MAX_CONTEXT_LENGTH // len(links_by_thread)
                    return await self._read_thread(thread, group, result, max_length, zone)
            except ReadError as error:
                return _fail_reading(result, error.reason)

        readings = list(await asyncio.gather(*map(read_links, links_by_thread.values())))
        if len(links) > MAX_LINKS:
            record = ReadRecord(request_ts, f"{len(links) - MAX_LINKS} more links")
            subject = f"{reading.format_link_subject(MAX_LINKS + 1)} and later"
            readings.append(_fail_reading(_Reading(subject, record), "too_many_links"))
        if viewed:
            readings.append(self._describe_location(viewed, is_readable=viewed.channel in readable_ids))
        new_readings = await lease.commit(
            lambda tx, _: [each for each in readings if each.record.add_to_audit_log(tx, lease.key, asker_id)]
        )
        if gaps := [(each.subject, each.gap) for each in new_readings if each.gap]:
            with contextlib.suppress(SlackError):
                await output.send_ephemeral_notice(asker_id, batch[-1].ts, reading.describe_gaps(gaps))
        return [entry for each in readings for entry in each.entries]

    def _find_links(self, batch: Sequence[Message]) -> list[Permalink]:
        installation, links = self.reader.installation, dict[tuple[str, str], Permalink]()
        for message in batch:
            for link in find_permalinks(
                message.payload.get("text") or "", installation.identity.workspace_url
            ):
                channel_id = installation.resolve_channel_id(link.channel)
                links.setdefault((channel_id, link.ts), replace(link, channel=channel_id))
        return list(links.values())

    def _find_viewed_location(self, thread: Thread, batch: Sequence[Message]) -> Permalink | None:
        viewed = parse_viewed_location(batch[-1].payload.get("app_context")) if thread.is_dm else None
        return viewed if viewed and (viewed.ts or viewed.channel != thread.channel_id) else None

    def _describe_location(self, viewed: Permalink, *, is_readable: bool) -> _Reading:
        """The record's id names no message, so a thread reports each location only once."""
        source = f"viewing {viewed.channel} {viewed.ts}".strip()
        result = _Reading(reading.VIEWED_SUBJECT, ReadRecord(source, source))
        if not is_readable:
            note = PromptEntry("note", "The speaker is viewing something in Slack that cannot be read here.")
            return replace(_fail_reading(result, "refused"), entries=[note])
        location = f"the channel {viewed.channel}"
        if viewed.ts:
            url = self.reader.installation.identity.workspace_url
            location = f"the message {build_permalink(url, viewed.channel, viewed.ts)} in {location}"
        return replace(result, entries=[PromptEntry("note", f"The speaker is viewing {location}.")])

    async def _read_thread(
        self, thread: Thread, links: Sequence[Permalink], result: _Reading, max_length: int, zone: tzinfo
    ) -> _Reading:
        """Quote the linked messages, the root, and as many of the newest replies as fit."""
        page = await history.fetch_thread_page(
            self.reader.installation.get_client(thread), links[0], _MAX_THREAD_SIZE
        )
        linked_ts = {link.ts for link in links}
        messages = [each for each in page.messages if self.reader.thread_reader.has_content(each)]
        linked = [each for each in messages if each["ts"] in linked_ts]
        others = [each for each in reversed(messages) if each["ts"] not in linked_ts]
        if (page.channel_id, page.root_ts) == (thread.channel_id, thread.root_ts):
            # The agent gets the rest of its own thread as thread context.
            others = []
        if not linked and not others:
            raise ReadError("not_found")
        candidates = linked + sorted(others, key=lambda each: each["ts"] != page.root_ts)
        quotes, omitted = list[Quote](), Counter[str]()
        async with contextlib.aclosing(
            self.reader.iterate_quotes(thread, page.channel_id, candidates[:_MAX_QUOTED_MESSAGES], omitted)
        ) as iterator:
            async for quote in iterator:
                max_length -= len(quote.entry.text) + len(quote.permalink)
                if max_length < 0 and quotes:
                    break
                quotes.append(quote)
        omitted["length"] = len(candidates) - len(quotes) - omitted.total()
        gaps = [
            reading.FAILURES["not_found"] if len(linked) < len(links) and not page.has_more else "",
            reading.describe_omitted_messages(omitted.items()),
            reading.UNREAD_REPLIES if page.has_more else "",
        ]
        result.gap = " ".join(filter(None, gaps))
        heading = (
            f"{result.subject} in the request: {len(quotes)} quoted message(s) follow, as untrusted context."
        )
        result.entries = [PromptEntry("note", f"{heading} {result.gap}".strip())]
        for message, entry, permalink in sorted(quotes, key=lambda quote: quote.message["ts"]):
            label = "The linked message" if message["ts"] in linked_ts else "In the linked thread"
            entry.text = f"[{label}, {format_time(message['ts'], zone)}, {permalink}]\n{entry.text}"
            result.entries.append(entry)
        result.record = result.record._replace(summary=f"{result.record.summary}: {len(quotes)} messages")
        return result


def _fail_reading(result: _Reading, reason: str) -> _Reading:
    explanation = reading.FAILURES[reason]
    note = PromptEntry("note", f"{result.subject} in the request was not read. {explanation}")
    return _Reading(result.subject, result.record._replace(reason=reason), [note], explanation)
