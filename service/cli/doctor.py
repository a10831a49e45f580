"""`longtalk doctor`."""

import typer


def doctor() -> None:
    """Check the database, Redis, provider, window and tokenizer, and say how to mend each.

    Run it with the environment that `longtalk serve` gets. It changes nothing, and asks the model for one short reply.
    """
    import asyncio

    from service.cli.checks import examine
    from service.cli.terminal import inert
    from service.conversation.settings import load_settings

    findings = asyncio.run(examine(load_settings()))
    for subject, finding in findings.items():
        colour = {"ok": "green", "FAIL": "red"}.get(finding.verdict, "yellow")
        typer.echo(f"{typer.style(finding.verdict.ljust(5), fg=colour)} {subject:<10} {inert(finding.seen)}")
        if finding.mend:
            typer.echo(f"{'':<16} {inert(finding.mend)}")
    raise typer.Exit(any(finding.verdict == "FAIL" for finding in findings.values()))
