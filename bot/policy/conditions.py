"""CEL conditions. The library is imported only for a policy that has one."""

import contextlib
import math
import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Any

from bot.policy import comparisons

# The library recurses on the native stack, where an overflow would end the process.
MAX_CONDITION_LENGTH = 2_000
_MAX_VALUE_DEPTH = 64
# The library would round a larger integer to a float.
_INTEGER_RANGE = range(-(2**63), 2**64)

_BOUND_VARIABLE = re.compile(r"\.\s*(?:all|exists|exists_one|map|filter)\s*\(\s*(\w+)")
_ARGUMENT_FIELD = re.compile(r"\bargs\b(?:\.(\w+)\b(?!\s*\())?")
_TYPE_NAMES = {"int", "uint", "double", "string", "bytes", "bool", "list", "map", "null_type", "type"}
_FUNCTIONS = {
    "size", "contains", "startsWith", "endsWith", "matches", "int", "uint", "double", "string", "bytes",
    "type", "dyn", "timestamp", "duration", "getFullYear", "getMonth", "getDate", "getDayOfMonth",
    "getDayOfWeek", "getDayOfYear", "getHours", "getMinutes", "getSeconds", "getMilliseconds",
}  # fmt: skip


def suggest_name(name: str, names: Collection[str]) -> str:
    closest = get_close_matches(name.lower(), names, 1, 0.6)
    return f"Did you mean `{closest[0]}`?" if closest else f"Use one of: {', '.join(sorted(names)[:20])}."


class Condition:
    """A compiled condition. An invalid `source` raises `ValueError`."""

    def __init__(self, source: object, variables: Collection[str]) -> None:
        import cel

        if not isinstance(source, str) or len(source) > MAX_CONDITION_LENGTH:
            raise ValueError(
                f"Must be a CEL condition in quotes, of at most {MAX_CONDITION_LENGTH:,} characters."
            )
        try:
            program = cel.compile(source)
        except ValueError as error:
            column = re.search(r"<input>:\d+:(\d+)", str(error))
            position = f" near character {column[1]}" if column else ""
            raise ValueError(
                f"Is not valid CEL{position}. Write `==`, `&&`, `||` and straight quotes."
            ) from None
        self.source = source
        known = {*variables, *_TYPE_NAMES, *_BOUND_VARIABLE.findall(source)}
        for name in sorted(set(program.variables()) - known):
            raise ValueError(f"`{name}` is not a variable. {suggest_name(name, variables)}")
        for name in sorted(set(program.functions()) - _FUNCTIONS):
            if name[0].isalpha():
                raise ValueError(f"`{name}` is not a function. {suggest_name(name, _FUNCTIONS)}")
        fields = _ARGUMENT_FIELD.findall(source)
        # None if the condition may read any argument.
        self.argument_names = frozenset(fields) if all(fields) else None
        self.program = cel.compile(comparisons.rewrite_comparisons(source))


class Evaluator:
    """Evaluates any number of conditions on one set of variables."""

    def __init__(self, variables: Mapping[str, Any]) -> None:
        self._variables = variables
        self._contexts: dict[frozenset[str] | None, Any] = {}

    def evaluate_condition(self, condition: Condition | None) -> bool | None:
        """Return None if `condition` cannot be evaluated."""
        if condition is None:
            return True
        names = condition.argument_names
        if names not in self._contexts:
            # The library copies the variables for each condition, so it gets only the arguments in use.
            variables, arguments = dict(self._variables), self._variables.get("args")
            if names is not None and isinstance(arguments, dict):
                variables["args"] = {name: arguments[name] for name in names if name in arguments}
            self._contexts[names] = _build_context(variables)
        try:
            result = condition.program.execute(self._contexts[names])
        except Exception:
            return None
        return result if isinstance(result, bool) else None


def _build_context(variables: Mapping[str, object]) -> Any:
    """A variable that is None, or that CEL cannot represent exactly, stays undefined."""
    import cel

    context = cel.Context(functions=comparisons.FUNCTIONS)
    for name, value in variables.items():
        if value is not None and _is_representable(value):
            # The library raises for a lone surrogate.
            with contextlib.suppress(ValueError):
                context.add_variable(name, value)
    return context


def _is_representable(value: object, depth: int = 0) -> bool:
    if isinstance(value, str) or value is None:
        return True
    if isinstance(value, int):
        return value in _INTEGER_RANGE
    if isinstance(value, float):
        return math.isfinite(value)
    if not isinstance(value, dict | list) or depth == _MAX_VALUE_DEPTH:
        return False
    items = value.values() if isinstance(value, dict) else value
    return all(_is_representable(item, depth + 1) for item in items)
