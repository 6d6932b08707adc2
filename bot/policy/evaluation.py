"""Decides what a tool call needs, and which trigger an alert starts. Nothing here does I/O."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from bot.policy.conditions import Evaluator
from bot.policy.schema import ApprovalRule, Policy, Trigger


class ToolCall(NamedTuple):
    """`requester` is None for a turn that no message started."""

    agent: str
    tool: str
    args: Any
    requester: str | None
    channel: str | None


class RuleMatch(NamedTuple):
    """`is_uncertain` is set if the rule's condition could not be evaluated."""

    number: int
    rule: ApprovalRule
    is_uncertain: bool

    @property
    def label(self) -> str:
        return f"approvals[{self.number}] {self.rule.tool}"


@dataclass(frozen=True)
class Verdict:
    """`matches` are the rules that decide. Without any, the settings do."""

    decision: Literal["allow", "deny", "ask"] | None = None
    matches: tuple[RuleMatch, ...] = ()

    @property
    def includes_settings(self) -> bool:
        """Whether it may be that no rule matches. The settings can be stricter, so they apply as well."""
        return self.decision == "ask" and all(match.is_uncertain for match in self.matches)

    @property
    def fingerprint(self) -> str:
        rules = sorted({match.rule.fingerprint for match in self.matches})
        return " ".join([*rules, "settings"] if self.includes_settings else rules)

    @property
    def label(self) -> str:
        return ", ".join(match.label for match in self.matches)


def evaluate_call(policy: Policy, call: ToolCall) -> Verdict:
    """A denial wins, and `allow` counts only alone. A condition that fails never makes a call easier."""
    arguments = {} if call.args is None else call.args
    evaluator = Evaluator(call._asdict() | {"args": arguments if isinstance(arguments, dict) else None})
    matches: dict[str, list[RuleMatch]] = {}
    for number, rule in enumerate(policy.approvals, 1):
        if rule.agent in (None, call.agent) and rule.tool_pattern.match(call.tool):
            result = evaluator.evaluate_condition(rule.when)
            if result or (result is None and rule.decision != "allow"):
                matches.setdefault(rule.decision, []).append(RuleMatch(number, rule, result is None))
    for decision in ("deny", "ask", "allow"):
        if decision in matches:
            return Verdict(decision, tuple(matches[decision]))
    return Verdict()


def list_triggers(policy: Policy, channel_id: str, app_ids: set[str]) -> list[Trigger]:
    return [each for each in policy.triggers if each.channel == channel_id and each.app in app_ids]


def select_trigger(triggers: list[Trigger], text: str) -> Trigger | None:
    """Return the first whose condition holds. One that cannot be evaluated starts nothing."""
    for trigger in triggers:
        if Evaluator({"text": text, "app": trigger.app, "channel": trigger.channel}).evaluate_condition(
            trigger.when
        ):
            return trigger
    return None
