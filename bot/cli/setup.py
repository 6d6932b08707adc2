"""Setup commands: `doctor`, `manifest` and `tools`."""

import json
from typing import Annotated

import typer

from bot.cli.shell import parse_user_argument, report_setup_errors, run_async
from bot.errors import InputError


def doctor(
    live_channel: Annotated[
        str | None,
        typer.Option(
            "--live",
            metavar="CHANNEL",
            help="Also run one real turn, which costs money, in the channel with this id, and then clean up.",
        ),
    ] = None,
    live_user: Annotated[
        str | None,
        typer.Option("--user", metavar="USER", help="With delegation, run the live turn as this Slack user."),
    ] = None,
) -> None:
    """Check settings, tokens, scopes, Console, agent and database."""
    from bot.cli.diagnosis import run_diagnostics
    from bot.logs import configure_logs
    from bot.settings import load_settings

    channel = None if live_channel is None else _parse_live_channel(live_channel)
    with report_setup_errors():
        user_id = None if live_user is None else parse_user_argument(live_user)
        settings = load_settings()
        if user_id and not (channel and settings.cognipeer_delegation_key):
            raise InputError("--user needs --live and COGNIPEER_DELEGATION_KEY.")
    configure_logs("error")
    if not run_async(run_diagnostics(settings, channel, user_id)):
        raise typer.Exit(1)


def manifest(
    url: Annotated[
        str | None,
        typer.Option(
            "--url", metavar="URL", help="The bot's public address, for HTTP instead of Socket Mode."
        ),
    ] = None,
    org: Annotated[bool, typer.Option("--org", help="For a whole Enterprise Grid organization.")] = False,
    omits_mention_event: Annotated[
        bool,
        typer.Option(
            "--no-mention-event",
            help="Save one of Slack's 30,000 events an hour for each mention. "
            "A mention that invites the bot to a channel must then be sent again.",
        ),
    ] = False,
) -> None:
    """Print the Slack app manifest, and the link that creates the app."""
    from bot.manifest import build_creation_link, build_manifest, format_yaml
    from bot.settings import ManifestSettings, load_settings_group

    with report_setup_errors():
        app = build_manifest(
            load_settings_group(ManifestSettings),
            None if url is None else _parse_public_url(url),
            is_org_wide=org,
            has_mention_event=not omits_mention_event,
        )
    typer.echo(format_yaml(app), nl=False)
    typer.echo(f"\nOpen this link to create the app:\n{build_creation_link(app)}", err=True)


def tools() -> None:
    """Print the declarations of the tools that read Slack, for the agent in the Console."""
    from bot.client_tools.declarations import build_declarations

    typer.echo(json.dumps(build_declarations(), indent=2))
    typer.echo("\nAdd these to the agent's client tools in the Console (config.clientTools).", err=True)


def _parse_live_channel(text: str) -> str:
    from bot.setting_types import parse_channel_id

    try:
        return parse_channel_id(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--live") from None


def _parse_public_url(url: str) -> str:
    from bot.setting_types import parse_http_url

    if not url.lower().startswith("https://"):
        raise typer.BadParameter("Slack calls only addresses that start with https://.", param_hint="--url")
    try:
        return parse_http_url(url)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--url") from None
