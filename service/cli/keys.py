"""`longtalk keys`."""

import json
from typing import Annotated, Any
from urllib.parse import quote

import typer

from service.cli.terminal import inert, print_columns, tell

app = typer.Typer(help="Create, list and revoke tenants' keys.", no_args_is_help=True)

AsJson = Annotated[bool, typer.Option("--json", help="Print whole records, as JSON.")]
_COLUMNS = ("id", "tenant", "name", "requests_per_minute", "tokens_per_day", "created_at", "revoked_at")


@app.command()
def create(
    for_tenant: Annotated[str | None, typer.Argument(metavar="[TENANT]", help="The same as --tenant.")] = None,
    tenant: Annotated[
        str, typer.Option(help="Whose sessions the key reaches. A new name is a new tenant.")
    ] = "default",
    name: Annotated[str | None, typer.Option(help="A note on what the key is for.")] = None,
    requests_per_minute: Annotated[int | None, typer.Option(min=1, help="By default, no limit.")] = None,
    tokens_per_day: Annotated[int | None, typer.Option(min=1, help="By default, no limit.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make a key and print it, this once: KEY=$(longtalk keys create --tenant shop)."""
    from service.cli.client import connect

    limits = {"requests_per_minute": requests_per_minute, "tokens_per_day": tokens_per_day}
    with connect(admin=True) as client:
        made = client.call("POST", "/admin/keys", json={"tenant": for_tenant or tenant, "name": name, **limits})
    tell(f"Made {made['id']} for the tenant {made['tenant']}. Keep the key: it cannot be shown again.")
    print(_json(made) if as_json else made["key"])


@app.command("list")
def list_keys(
    tenant: Annotated[str | None, typer.Option(help="By default, every tenant's.")] = None, as_json: AsJson = False
) -> None:
    """List keys, with their ids and limits."""
    from service.cli.client import connect

    keys: list[dict[str, Any]] = []
    page: dict[str, Any] = {"has_more": True, "last_id": None}
    with connect(admin=True) as client:
        while page["has_more"]:
            page = client.call("GET", "/admin/keys", params={"tenant": tenant, "after": page["last_id"]})
            keys += page["data"]
    if as_json:
        print(_json(keys))
    elif keys:
        print_columns([[column.upper() for column in _COLUMNS], *([_cell(key, c) for c in _COLUMNS] for key in keys)])
    else:
        tell("There are no keys yet. Make one with `longtalk keys create`.")


@app.command()
def revoke(key_id: Annotated[str, typer.Argument(metavar="ID", help="As `longtalk keys list` shows it.")]) -> None:
    """Stop a key from working. Its tenant's sessions stay."""
    from service.cli.client import connect

    if not key_id.startswith("key_"):  # It may be the secret, which does not belong in an address.
        raise typer.BadParameter("Give the key's id, which begins with key_. `longtalk keys list` shows it.")
    with connect(admin=True) as client:
        revoked = client.call("DELETE", f"/admin/keys/{quote(key_id, safe='')}")
    tell(f"Revoked {revoked['id']} of the tenant {revoked['tenant']}.")


def _cell(key: dict[str, Any], column: str) -> str:
    value = key[column]
    return "-" if value is None else f"{value[:19]}Z" if column.endswith("_at") else str(value)


def _json(value: Any) -> str:
    return inert(json.dumps(value, ensure_ascii=False, indent=2))
