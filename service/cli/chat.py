"""`longtalk chat`."""

from typing import Annotated

import typer

from service.cli.eval_recall import StrategyName
from service.cli.transcripts import Tenant


def chat(
    session: Annotated[str | None, typer.Argument(help="Go on with this session. By default, a new one.")] = None,
    model: Annotated[str | None, typer.Option(help="By default, the session's or the server's.")] = None,
    system: Annotated[str | None, typer.Option(help="The system prompt.")] = None,
    user: Annotated[str | None, typer.Option(help="The end user of a new session.")] = None,
    strategy: Annotated[StrategyName | None, typer.Option(help="How prompts are built.")] = None,
    budget: Annotated[int | None, typer.Option(min=1, help="The most tokens in a prompt.")] = None,
    tenant: Tenant = None,
) -> None:
    """Chat in the terminal, with a token meter.

    Talks to the service at LONGTALK_URL. Type /help for its commands. Options set up a new session; with an existing
    one they hold for this chat alone.
    """
    from service.cli.chatting import Chat
    from service.cli.client import connect

    if session is not None and user is not None:
        raise typer.BadParameter("--user is for a new session.")
    context = {name: value for name, value in {"strategy": strategy, "max_prompt_tokens": budget}.items() if value}
    choices = {name: value for name, value in {"model": model, "system": system, "context": context}.items() if value}
    with connect(tenant=tenant, service_only=True) as client:
        Chat(client, session, choices, user).run()
