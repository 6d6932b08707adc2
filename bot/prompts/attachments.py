"""Uploads users' files to the session, before the turn that refers to them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial

from bot.console.client import ConsoleClient
from bot.console.errors import ConsoleRefusalError, IdentityRefusalError, SessionNotFoundError
from bot.console.models import Attachments, File
from bot.prompts.format import PromptEntry
from bot.runtime.lease import ThreadLease
from bot.runtime.transfers import FileTransfers, TransferError
from bot.slack import files
from bot.slack.client import Json, SlackClient, SlackRefusalError
from bot.slack.incoming import render_email
from bot.views import notices

_MEGABYTE = 1024 * 1024
# The Console's own maximum, for builds that do not report an agent's limits.
_DEFAULT_LIMITS = Attachments(enabled=True, max_file_size_mb=50)
# A snippet is text that was too long to type, so it is sent as text, also to an agent that takes no files.
_MAX_SNIPPET_SIZE = 100_000


@dataclass(frozen=True)
class AttachmentUploader:
    slack: SlackClient
    console: ConsoleClient
    transfers: FileTransfers

    async def upload_files(
        self, lease: ThreadLease, entries: Sequence[PromptEntry], user_id: str
    ) -> list[str]:
        """Return the Console's file ids. Record each file's result in its entry's `text` or `omissions`."""
        if not lease.session.unsent_file_names and not any(entry.files for entry in entries):
            return []
        session_id = lease.session.session_id
        limits = (await self.console.get_agent(lease.thread.agent_key or "")).attachments or _DEFAULT_LIMITS
        unsent_files = await self._list_unsent_files(lease)
        file_ids: dict[str, str] = {}

        async def transfer_file(stub: Json, is_retry: bool) -> str:
            """Return the text that represents the file in the prompt."""
            if is_retry:
                unsent_files[:] = [
                    each for each in await self._list_unsent_files(lease) if each.id not in file_ids.values()
                ]
            file = await files.fetch_details(self.slack.get_workspace_client(lease.thread.team_id), stub)
            if not render_email(stub) and (email := render_email(file)):
                return f"\n{email}"
            _check_readable(file)
            if file.get("mode") == "snippet" and file.get("size", 0) <= _MAX_SNIPPET_SIZE:
                chunks = [chunk async for chunk in files.download_file(self.slack, file, _MAX_SNIPPET_SIZE)]
                return f"\n[Snippet {_get_name(file)!r}:]\n{b''.join(chunks).decode(errors='replace')}"
            if file["id"] not in file_ids:
                file_ids[file["id"]] = await self._upload_file(lease, file, limits, unsent_files, user_id)
            return f"\n[Attached: {_get_name(file)!r}]"

        # If only some fit, those of the messages have priority, and then those of the newest context.
        messages = [entry for entry in entries if entry.kind == "message"]
        for entry in messages + [entry for entry in reversed(entries) if entry.kind != "message"]:
            for file in entry.files:
                try:
                    entry.text += await self.transfers.run_with_retry(
                        session_id, partial(transfer_file, file)
                    )
                except (SessionNotFoundError, IdentityRefusalError):
                    raise
                except (TransferError, SlackRefusalError, ConsoleRefusalError) as error:
                    entry.omissions.append(
                        notices.describe_file_error(_get_name(file), error.code, limits.max_file_size_mb)
                    )
        # The Console would send these with the next message, whoever writes it.
        for unsent_file in unsent_files:
            await self.console.delete_file(session_id, unsent_file.id)
        return list(file_ids.values())

    async def _list_unsent_files(self, lease: ThreadLease) -> list[File]:
        """Uploads are not idempotent, so those of a failed attempt are found and reused."""
        session = lease.session
        stored = await self.console.list_files(session.session_id) if session.unsent_file_names else []
        return [
            file
            for file in stored
            if file.name in session.unsent_file_names and file.id not in session.sent_file_ids
        ]

    async def _upload_file(
        self, lease: ThreadLease, file: Json, limits: Attachments, unsent_files: list[File], user_id: str
    ) -> str:
        name, mime_type = _normalize_name(_get_name(file)), file.get("mimetype") or "application/octet-stream"
        max_size = int(limits.max_file_size_mb * _MEGABYTE)
        _check_limits(limits, mime_type, file.get("size", 0), max_size)
        if existing := next(
            (each for each in unsent_files if (each.name, each.size) == (name, file.get("size"))), None
        ):
            unsent_files.remove(existing)
            return existing.id
        async with files.spool_content(files.download_file(self.slack, file, max_size)) as content:
            if not content.size:
                raise TransferError("empty")
            lease.update_session(unsent_file_names=[*lease.session.unsent_file_names, name])
            await lease.reload_snapshot()
            uploaded = await self.console.upload_file(
                lease.session.session_id, name, mime_type, content.size, content.iterate_chunks(), user_id
            )
        return uploaded.id


def _check_readable(file: Json) -> None:
    if file.get("is_external"):
        raise TransferError("external")
    if not file.get("id") or not (file.get("url_private_download") or file.get("url_private")):
        raise TransferError("unavailable")


def _check_limits(limits: Attachments, mime_type: str, size: int, max_size: int) -> None:
    if not limits.enabled:
        raise TransferError("attachments_disabled")
    if mime_type.startswith("image/") and not limits.accepts_images:
        raise TransferError("no_images")
    if not any(fnmatchcase(mime_type, allowed) for allowed in limits.allowed_mime_types or ["*"]):
        raise TransferError("unsupported_file_type")
    if size > max_size:
        raise TransferError("file_too_large")


def _get_name(file: Json) -> str:
    return str(file.get("name") or file.get("title") or "unnamed")


def _normalize_name(name: str) -> str:
    """Return the name as the Console stores it, so that an earlier upload can be found by it."""
    return re.split(r"[/\\]", name)[-1].lstrip(".").encode(errors="replace").decode() or "unnamed"
