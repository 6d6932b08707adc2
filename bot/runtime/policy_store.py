"""The policy that is in force. A new file replaces it whole, or not at all."""

import asyncio
import hashlib
from dataclasses import dataclass, field
from pathlib import Path

import structlog

from bot.console.client import ConsoleClient
from bot.policy.loader import (
    PolicyError,
    check_agent_keys,
    has_handles,
    parse_policy,
    read_policy_file,
    resolve_handles,
)
from bot.policy.schema import Policy
from bot.runtime.admin_notices import notify_admins
from bot.runtime.dispatcher import JobDispatcher
from bot.slack.groups import GroupDirectory
from bot.views import notices
from storage.database import Database
from storage.transaction import Transaction

log = structlog.get_logger()

_FINGERPRINT_NAME = "policy"
# A file that is being written can be valid TOML with rules missing, so it must be the same after this delay.
_SETTLE_DELAY = 0.25


async def resolve_policy(policy: Policy, groups: GroupDirectory) -> Policy:
    return resolve_handles(policy, await groups.map_handles()) if has_handles(policy) else policy


@dataclass
class PolicyStore:
    path: Path | None
    db: Database
    groups: GroupDirectory
    console: ConsoleClient
    dispatcher: JobDispatcher
    current: Policy = field(default_factory=Policy)
    _content: bytes | None = None
    _reported_error: str = ""
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def load_policy(self) -> None:
        """Raise `PolicyError` for an invalid file."""
        if self.path:
            content = read_policy_file(self.path)
            self.current, self._content = await self._build_policy(content), content

    async def reload_policy(self) -> None:
        """Keep the current policy if the file is invalid, and tell the admins."""
        async with self._lock:
            try:
                await self._apply_changed_file()
                self._reported_error = ""
            except PolicyError as error:
                await self._report_error(str(error))

    async def record_change(self, policy: Policy | None = None) -> None:
        """Audit `policy` unless another replica has, and let each open approval follow it."""
        new = self.current if policy is None else policy

        def store_fingerprint(tx: Transaction) -> list[str]:
            if (
                tx.key_values.swap_value(_FINGERPRINT_NAME, new.fingerprint) or Policy().fingerprint
            ) == new.fingerprint:
                return []
            counts = (
                f"agents: {len(new.agents)}, approvals: {len(new.approvals)}, triggers: {len(new.triggers)}"
            )
            tx.audit.add("policy_changed", None, summary=f"{new.fingerprint} ({counts})")
            return list({action.thread_key for action, _ in tx.actions.list_open(None)})

        keys = await self.db.run(store_fingerprint)
        self.current = new
        await self.dispatcher.request_reconciliation(keys)

    async def _build_policy(self, content: bytes) -> Policy:
        policy = await asyncio.to_thread(parse_policy, content)
        if any(policy.iterate_agent_keys()):
            check_agent_keys(policy, [agent.key for agent in await self.console.list_agents()])
        return await resolve_policy(policy, self.groups)

    async def _apply_changed_file(self) -> None:
        if not self.path or (content := read_policy_file(self.path)) == self._content:
            return
        await asyncio.sleep(_SETTLE_DELAY)
        if read_policy_file(self.path) == content:
            await self.record_change(await self._build_policy(content))
            self._content = content
            log.info("policy_loaded", fingerprint=self.current.fingerprint)

    async def _report_error(self, message: str) -> None:
        if message == self._reported_error:
            return
        log.warning("policy_invalid", detail=message)
        digest = hashlib.sha256(f"{self.current.fingerprint} {message}".encode()).hexdigest()[:16]
        text = notices.describe_invalid_policy(message)
        await self.db.run(lambda tx: notify_admins(tx, f"invalid policy {digest}", text))
        self._reported_error = message
