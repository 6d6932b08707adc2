"""The spend ledger and the monthly caps.

A running turn reserves what its thread may still spend, so turns that start together cannot each take
the same remainder. A cap is exceeded by at most one thread's remaining budget, plus whatever the Console
lets each running turn exceed its own.
"""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

import structlog

from bot import metrics
from bot.console.client import ConsoleClient
from bot.console.models import Session
from bot.policy.schema import Policy
from bot.runtime.admin_notices import notify_admins
from bot.runtime.errors import RetryLaterError
from bot.runtime.lease import ThreadLease
from bot.runtime.output import ThreadOutput
from bot.runtime.policy_store import PolicyStore
from bot.settings import Settings
from bot.views import notices
from storage.locked_thread import LockedThread
from storage.records import Thread
from storage.repositories.ledger import get_current_month
from storage.transaction import Transaction

log = structlog.get_logger()

WARNING_FRACTION = Decimal("0.8")


class MonthlyCap(NamedTuple):
    """`filters` selects its spend by `user_id` or `agent_key`, and is empty for everyone's."""

    filters: dict[str, str]
    usd: Decimal
    setting_name: str


def get_default_cap(settings: Settings, policy: Policy, thread: Thread) -> Decimal | None:
    return policy.get_agent(thread.agent_key).thread_budget_usd or settings.bot_thread_budget_usd


@dataclass(frozen=True)
class MonthlyCaps:
    settings: Settings
    console: ConsoleClient
    policies: PolicyStore
    _metered_agent_keys: set[str] = field(default_factory=set)

    async def reserve_spend(self, lease: ThreadLease, user_id: str) -> str | None:
        """Return a notice if spend has filled a cap. Raise `RetryLaterError` while reservations do."""
        settings = self.settings
        if not self._list_caps(user_id, lease.thread):
            return None

        def reserve_remainder(tx: Transaction, locked: LockedThread) -> tuple[str | None, bool]:
            default_usd = get_default_cap(settings, self.policies.current, locked.thread)
            cap_usd = locked.budget.cap_usd if locked.is_cap_initialized else default_usd
            if cap_usd is None and default_usd is None:
                # Reserving the month's whole remainder for every thread would run them one at a time.
                cap_usd = (locked.spent_usd or 0) + settings.bot_max_thread_budget_usd
            return self._reserve(tx, locked, user_id, cap_usd)

        refusal, is_reserved = await lease.commit(reserve_remainder)
        if not refusal and not is_reserved:
            raise RetryLaterError(notices.CAP_IS_RESERVED)
        return refusal

    def reserve_cap_increase(self, tx: Transaction, key: str, cap_usd: Decimal | None) -> bool:
        """Return whether the thread may have `cap_usd` now. A running turn must reserve the increase."""
        locked = tx.threads.lock_existing(key)
        if not locked.turn or not self._list_caps(locked.payer_id, locked.thread):
            return True
        is_increase = locked.budget.cap_usd and (cap_usd is None or cap_usd > locked.budget.cap_usd)
        return not is_increase or self._reserve(tx, locked, locked.payer_id, cap_usd)[1]

    def record_spend(self, lease: ThreadLease, session: Session) -> None:
        """Charge the session's new spend to the thread's payer. It is idempotent."""
        spent_usd = session.spent_usd
        if spent_usd is None or spent_usd == lease.budget.charged_usd:
            return
        metrics.spend.inc(max(0, float(spent_usd - (lease.budget.charged_usd or 0))))

        def charge_spend(tx: Transaction, locked: LockedThread) -> None:
            charged_usd = locked.budget.charged_usd
            if charged_usd is not None and spent_usd > charged_usd:
                tx.ledger.charge_thread(locked.thread, locked.payer_id, spent_usd - charged_usd)
                self._warn_near_caps(tx, locked.payer_id, locked.thread)
            locked.update_budget(charged_usd=spent_usd)

        lease.stage_change(charge_spend)

    async def report_unmetered_agent(self, lease: ThreadLease, output: ThreadOutput) -> None:
        """Call after a capped turn that cost nothing. Connected and flow agents ignore every cap."""
        agent_key, session_id = lease.thread.agent_key or "", lease.session.session_id
        if agent_key in self._metered_agent_keys:
            return
        events = await self.console.list_events(session_id, 0, ["agent.message", "session.usage"])
        if not (answers := [event.data for event in events if event.type == "agent.message"]):
            return
        if len(answers) < len(events) or any("cost_usd" in (answer.get("usage") or {}) for answer in answers):
            self._metered_agent_keys.add(agent_key)
            return
        log.warning("agent_records_no_spend", agent=agent_key)
        text = notices.describe_unmetered_agent(agent_key)
        if len(answers) == 1:
            await output.post_notice(f"unmetered:{session_id}", text)
        lease.stage_change(lambda tx, _: notify_admins(tx, f"unmetered {agent_key}", text))

    def _list_caps(self, user_id: str, thread: Thread) -> list[MonthlyCap]:
        key = thread.agent_key or ""
        caps: tuple[tuple[dict[str, str], Decimal | None, str], ...] = (
            ({"user_id": user_id}, self.settings.bot_user_monthly_usd, "BOT_USER_MONTHLY_USD"),
            ({"agent_key": key}, self.policies.current.get_agent(key).monthly_usd, "monthly_usd"),
            ({}, self.settings.bot_workspace_monthly_usd, "BOT_WORKSPACE_MONTHLY_USD"),
        )
        return [MonthlyCap(filters, usd, name) for filters, usd, name in caps if usd]

    def _reserve(
        self, tx: Transaction, locked: LockedThread, user_id: str, cap_usd: Decimal | None
    ) -> tuple[str | None, bool]:
        """Return the notice of a filled cap, if any, and whether the reservation was made."""
        tx.key_values.swap_value("reserving", "")  # The entry's lock serializes reservations across replicas.
        caps = self._list_caps(user_id, locked.thread)
        remainders = [cap.usd - tx.ledger.get_total(get_current_month(), **cap.filters) for cap in caps]
        for cap, remainder in zip(caps, remainders, strict=True):
            if remainder <= 0:
                return notices.describe_reached_cap(notices.format_spender(**cap.filters), cap.usd), False
        for cap, remainder in zip(caps, remainders, strict=True):
            unreserved = remainder - tx.ledger.get_reserved(locked.key, **cap.filters)
            # Of a shared cap, one person's turns take about half, so that another's can start at once.
            own_filters = cap.filters | {"user_id": user_id}
            own_usd = 0 if "user_id" in cap.filters else tx.ledger.get_reserved(locked.key, **own_filters)
            if unreserved <= own_usd:
                return None, False
        usd = max(remainders, default=Decimal(0)) if cap_usd is None else cap_usd - (locked.spent_usd or 0)
        tx.ledger.set_reservation(locked.key, user_id, locked.thread.agent_key or "", max(usd, Decimal(0)))
        return None, True

    def _warn_near_caps(self, tx: Transaction, user_id: str, thread: Thread) -> None:
        for cap in self._list_caps(user_id, thread):
            name = f"warned {get_current_month()} {''.join(cap.filters.values()) or 'all'} {cap.usd}"
            spent_usd = tx.ledger.get_total(get_current_month(), **cap.filters)
            if spent_usd >= cap.usd * WARNING_FRACTION and not tx.key_values.swap_value(name, "yes"):
                spender = notices.format_spender(**cap.filters)
                notify_admins(
                    tx, name, notices.describe_near_cap(spender, spent_usd, cap.usd, cap.setting_name)
                )
