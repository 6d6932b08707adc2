"""Binds a database to one Slack installation and one Console project.

The Console's API has no project id. A project is recognised by an agent that it had at the last start, or
else by a stored session that it can read.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pydantic import BaseModel

from bot.console.client import ConsoleClient
from bot.console.errors import ConsoleRefusalError, ConsoleUnavailableError, SessionNotFoundError
from bot.errors import SetupError
from bot.runtime.installation import Installation
from bot.slack.client import Identity, SlackRefusalError, SlackUnavailableError
from storage.database import Database
from storage.repositories import bindings
from storage.repositories.audit import get_shell_actor
from storage.transaction import Transaction

# Some of the newest sessions may have been deleted in the Console.
_SESSION_SAMPLE_SIZE = 20


class Binding(BaseModel):
    """`agents` maps each agent's key to its `createdAt`."""

    team_id: str
    bot_id: str
    agents: dict[str, str]
    # The workspace install that an org install replaced. Older sessions and buttons carry its ids.
    former_team_id: str | None = None
    former_bot_id: str | None = None


@dataclass(frozen=True)
class Comparison:
    """How the database's binding differs from `current`, which describes the configured tokens."""

    current: Binding
    stored_binding: str | None
    other_team_id: str | None
    other_bot_id: str | None
    is_other_project: bool
    stored_bot_id: str | None

    @property
    def move(self) -> bindings.Move:
        return bindings.Move(self.current.team_id, self.other_bot_id is not None, self.is_other_project)

    def list_mismatches(self) -> list[str]:
        mismatches = []
        if self.other_team_id:
            mismatches.append(
                f"The database belongs to Slack workspace {self.other_team_id}, "
                f"but SLACK_BOT_TOKEN is for {self.current.team_id}."
            )
        if self.other_bot_id:
            mismatches.append(
                f"The database belongs to another Slack app (bot {self.other_bot_id}), "
                f"but SLACK_BOT_TOKEN is for bot {self.current.bot_id}."
            )
        if self.is_other_project:
            mismatches.append(
                "The database belongs to another Console project: with COGNIPEER_API_KEY and "
                "COGNIPEER_BASE_URL, none of its agents or newest sessions is found."
            )
        return mismatches


async def verify_binding(db: Database, identity: Identity, console: ConsoleClient) -> Comparison:
    """Raise `SetupError` on a mismatch. Write nothing."""
    comparison = await compare_binding(db, identity, console)
    if mismatches := comparison.list_mismatches():
        fix = (
            "Restore the previous settings, or give this bot a DATABASE_URL of its own. "
            "To move the database on purpose, run `cognipeer-slack rebind`."
        )
        raise SetupError("\n".join([*mismatches, fix]))
    return comparison


async def load_binding(db: Database, installation: Installation, console: ConsoleClient) -> Comparison:
    """Verify the binding, and add its former ids to the identity of `installation`."""
    comparison = await verify_binding(db, installation.identity, console)
    installation.identity = replace(
        installation.identity,
        former_team_id=comparison.current.former_team_id,
        former_bot_id=comparison.current.former_bot_id,
    )
    return comparison


async def bind_database(db: Database, installation: Installation, console: ConsoleClient) -> None:
    """Verify the binding, migrate, and store the current binding. Another bot's database is not migrated."""
    while True:
        comparison = await load_binding(db, installation, console)
        await db.migrate()
        if await db.run(partial(_replace_binding, comparison)):
            return


def _replace_binding(comparison: Comparison, tx: Transaction) -> bool:
    return tx.bindings.replace(comparison.stored_binding, comparison.current.model_dump_json())


def is_move_to_org(comparison: Comparison, installation: Installation) -> bool:
    """Return whether the only change is to an org install that reaches the database's workspace."""
    return comparison.other_team_id in installation.team_ids and not comparison.is_other_project


async def is_same_app(comparison: Comparison, installation: Installation) -> bool | None:
    """Compare the apps of the database's install and the org install. Return None if Slack does not tell."""
    slack = installation.slack.get_workspace_client(comparison.other_team_id)
    app_ids = set()
    for bot_id in (comparison.stored_bot_id, comparison.current.bot_id):
        try:
            app_ids.add(bot_id and (await slack.call("bots.info", bot=bot_id))["bot"].get("app_id"))
        except SlackRefusalError:
            return None
        except SlackUnavailableError as error:
            raise SetupError(
                f"Slack did not answer ({error}). Nothing was changed. Try again later."
            ) from None
    return len(app_ids) == 1 if all(app_ids) else None


async def move_database(db: Database, comparison: Comparison) -> None:
    binding = comparison.current.model_dump_json()
    await _commit_move(
        db, lambda tx: tx.bindings.apply_move(comparison.move, comparison.stored_binding, binding)
    )


async def move_database_to_org(db: Database, comparison: Comparison) -> None:
    team_id, org_id = comparison.other_team_id, comparison.current.team_id
    assert team_id
    former_ids = {"former_team_id": team_id, "former_bot_id": comparison.stored_bot_id}
    binding = comparison.current.model_copy(update=former_ids).model_dump_json()
    await _commit_move(
        db,
        lambda tx: tx.bindings.move_to_org(team_id, org_id, comparison.stored_binding, binding),
        summary=f"from workspace {team_id} to org {org_id}",
    )


async def _commit_move(db: Database, apply_move: Callable[[Transaction], bool], summary: str = "") -> None:
    if not await db.run(
        lambda tx: apply_move(tx) and tx.audit.add("rebound", get_shell_actor(), summary=summary)
    ):
        raise SetupError("Another process changed the database's binding meanwhile. Nothing was moved.")


async def compare_binding(db: Database, identity: Identity, console: ConsoleClient) -> Comparison:
    """A lookup that fails raises a transient `ConsoleError`, since it shows neither result."""
    evidence = bindings.Evidence()
    if not db.is_missing:
        evidence = await db.run(lambda tx: tx.bindings.read_evidence(identity.team_id, _SESSION_SAMPLE_SIZE))
    try:
        agents = {agent.key: agent.created_at for agent in await console.list_agents() if agent.created_at}
        current = Binding(team_id=identity.team_id, bot_id=identity.bot_id, agents=agents)
        if evidence.stored_binding is None:
            return await _compare_unbound(current, evidence, console)
        return await _compare_bound(current, evidence.stored_binding, evidence.session_ids, console)
    except ConsoleRefusalError as refusal:
        raise ConsoleUnavailableError(refusal.status, refusal.code) from None


async def _compare_bound(
    current: Binding, stored_binding: str, session_ids: Sequence[str], console: ConsoleClient
) -> Comparison:
    stored = Binding.model_validate_json(stored_binding)
    is_same_team = stored.team_id == current.team_id
    if is_same_team and stored.bot_id == current.bot_id:
        current = current.model_copy(update=stored.model_dump(include={"former_team_id", "former_bot_id"}))
    is_same_project = (
        not stored.agents.items().isdisjoint(current.agents.items())
        or not (stored.agents or session_ids)
        or await _find_session_metadata(console, session_ids) is not None
    )
    return Comparison(
        current,
        stored_binding,
        other_team_id=None if is_same_team else stored.team_id,
        other_bot_id=stored.bot_id if is_same_team and stored.bot_id != current.bot_id else None,
        is_other_project=not is_same_project,
        stored_bot_id=stored.bot_id,
    )


async def _compare_unbound(
    current: Binding, evidence: bindings.Evidence, console: ConsoleClient
) -> Comparison:
    """Version 0.1.0 stored no binding. Thread keys hold its team id, and session metadata its bot id."""
    metadata = await _find_session_metadata(console, evidence.session_ids)
    bot_id = metadata.get("bot_id") if metadata and metadata.get("team_id") == current.team_id else None
    return Comparison(
        current,
        stored_binding=None,
        other_team_id=evidence.foreign_team_id,
        other_bot_id=bot_id if bot_id != current.bot_id else None,
        is_other_project=bool(evidence.session_ids) and metadata is None,
        stored_bot_id=metadata.get("bot_id") if metadata else None,
    )


async def _find_session_metadata(console: ConsoleClient, session_ids: Sequence[str]) -> dict[str, str] | None:
    """Return the metadata of the first of `session_ids` that exists in the project, or None."""
    # The first usually exists. The rest are read concurrently, since each 404 takes seconds to confirm.
    for batch in (session_ids[:1], session_ids[1:]):
        for result in await asyncio.gather(*map(console.get_session, batch), return_exceptions=True):
            if isinstance(result, SessionNotFoundError):
                continue
            # Another user's session in this project. One in another project would be a 404.
            if isinstance(result, ConsoleRefusalError) and result.code == "session_forbidden":
                return {}
            if isinstance(result, BaseException):
                raise result
            return result.metadata
    return None
