"""A session at its cap: the budget card, and resuming once the cap is raised."""

from dataclasses import dataclass
from typing import Any

from bot.access.roles import AccessControl
from bot.backends.base import build_runtime_context
from bot.budgets.monthly_caps import MonthlyCaps
from bot.console.client import ConsoleClient
from bot.console.errors import ConsoleBusyError, ConsoleRefusalError, SessionNotFoundError
from bot.console.models import Budget, Run
from bot.prompts.format import PromptEntry, build_prompt
from bot.runtime.errors import RetryLaterError, describe_delay, describe_error
from bot.runtime.lease import ThreadLease
from bot.runtime.output import ThreadOutput
from bot.views import budgets, notices
from bot.views.blocks import Panel
from storage.locked_thread import LockedThread
from storage.states import CardState, ExecutionMode, OutcomeKind, ResumeBlock, SessionState
from storage.transaction import Transaction

_RESUME_PROMPT = "The budget was raised. Go on from where you stopped."


def convert_budget(budget: Budget | None) -> dict[str, Any]:
    """Return the `SessionBudget` fields for the Console's `budget`."""
    return {
        "cap_usd": budget.max_cost_usd if budget else None,
        "on_reach": budget.on_reach if budget else "pause",
    }


async def show_budget_card(lease: ThreadLease, output: ThreadOutput, *, has_state_changed: bool) -> None:
    budget, card = lease.budget, budgets.build_card(lease)
    if budget.card_state is CardState.NOT_POSTED and not lease.is_being_deleted:
        card_ts = await output.post_notice(f"cap:{lease.session_id}:{budget.cap_usd:.2f}", card)
        lease.update_budget(
            card_state=CardState.POSTED if card_ts else CardState.UNAVAILABLE, card_ts=card_ts
        )
        lease.queue_home_refreshes([lease.thread.owner_id])
    elif budget.card_ts and has_state_changed:
        await output.outbox.update_message(budget.card_ts, card.message)


async def clear_budget_card(
    lease: ThreadLease, output: ThreadOutput, replacement: Panel = budgets.CAP_CHANGED
) -> None:
    if card_ts := lease.budget.card_ts:
        await output.outbox.update_message(card_ts, replacement.message)
        lease.queue_home_refreshes([lease.thread.owner_id])
    lease.update_budget(card_state=CardState.NOT_POSTED, card_ts=None)


@dataclass(frozen=True)
class SessionResumer:
    """A command only saves the new cap. The worker resumes, so that a crash cannot come between the two."""

    console: ConsoleClient
    access: AccessControl
    monthly_caps: MonthlyCaps

    async def resume_session(self, lease: ThreadLease, output: ThreadOutput) -> None:
        if self.console.signer and not lease.acting_user_id:
            # A resumed turn is a new run, which would get the access of whoever it is sent as.
            return await _report_failure(lease, output, budgets.UNKNOWN_REQUESTER)
        if refusal := await self.monthly_caps.reserve_spend(lease, lease.payer_id):
            return await _report_failure(lease, output, refusal)
        if reason := await self.access.check_requester(lease, fresh=True):
            return await _report_failure(lease, output, notices.describe_refusal(reason))
        cap_usd, on_reach = lease.budget.cap_usd, lease.budget.on_reach
        budget = None if cap_usd is None else Budget(max_cost_usd=cap_usd, on_reach=on_reach)
        try:
            result = await self.console.set_budget(
                lease.session.session_id,
                budget,
                resume=True,
                user_id=lease.acting_user_id,
                context=build_runtime_context(lease),
            )
        except ConsoleBusyError as error:
            raise RetryLaterError(describe_delay(error), error.retry_after) from None
        except SessionNotFoundError:
            raise
        except ConsoleRefusalError as error:
            return await _handle_refusal(lease, output, error)
        if isinstance(result, Run):
            return await lease.commit(lambda _, locked: locked.start_turn(run_id=result.id))
        # Nothing was left to resume, or an earlier attempt has already resumed it.
        if result.runtime_status == SessionState.BUDGET_PAUSED:
            lease.stage_change(_block_resume)
        elif not result.is_running:
            lease.stage_change(lambda tx, locked: tx.outcomes.update_paused(locked.key, OutcomeKind.ANSWERED))
        lease.update_session(state=SessionState.IDLE)
        return lease.update_schedule(needs_reconciliation=True)

    async def abandon_resume(self, lease: ThreadLease, notice: str) -> None:
        lease.queue_notice(
            _build_failure_key(lease), budgets.describe_failed_resume(notice).text, lease.payer_id
        )
        lease.stage_change(_block_resume)


async def _handle_refusal(lease: ThreadLease, output: ThreadOutput, refusal: ConsoleRefusalError) -> None:
    def resume_with_prompt(_: object, locked: LockedThread) -> None:
        locked.update_session(execution_mode=ExecutionMode.SYNC)
        locked.start_turn(text=build_prompt([PromptEntry("note", _RESUME_PROMPT)]))

    if refusal.code == "agent_run_conflict":
        lease.update_schedule(needs_reconciliation=True)
        raise RetryLaterError(notices.CONSOLE_BUSY)
    if refusal.code == "agent_background_disabled":
        await lease.commit(resume_with_prompt)
    else:
        await _report_failure(lease, output, describe_error(refusal))


async def _report_failure(lease: ThreadLease, output: ThreadOutput, reason: str) -> None:
    await output.post_notice(_build_failure_key(lease), budgets.describe_failed_resume(reason))
    await lease.commit(_block_resume)


def _build_failure_key(lease: ThreadLease) -> str:
    return f"unresumed:{lease.session_id}:{lease.budget.cap_usd}"


def _block_resume(tx: Transaction, locked: LockedThread) -> None:
    tx.outcomes.update_paused(locked.key, OutcomeKind.STOPPED, "at_cap")
    locked.update_session(state=SessionState.IDLE)
    if not locked.is_stop_requested:
        locked.update_session(resume_block=ResumeBlock.RESUME_FAILED)
