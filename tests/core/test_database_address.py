"""Postgres URLs as hosts hand them out."""

import ssl

import pytest
from sqlalchemy import make_url

from service.conversation.errors import Misconfigured
from service.storage.postgres_address import parse_address


@pytest.mark.on("postgres")
async def test_options_for_other_clients_do_not_reach_the_server(start, store):
    options = (
        "connect_timeout=15&keepalives=1&keepalives_idle=30&gssencmode=disable&channel_binding=prefer"
        "&schema=public&pgbouncer=true&connection_limit=1&application_name=shop&sslmode=prefer"
    )
    api = await start(database_url=f"{store['database_url']}?{options}")
    assert (await api.turn(await api.session(), "Hello"))["message"]["seq"] == 2


@pytest.mark.on("postgres")
async def test_a_named_schema_holds_the_tables(start, store):
    default = await start()
    async with default.services.database.transaction() as connection:
        await connection.exec_driver_sql('CREATE SCHEMA "Chat"')
    other = await start(database_url=f"{store['database_url']}?schema=Chat")
    session = await other.session()
    assert [(await api.get(f"/v1/sessions/{session}")).status_code for api in (other, default)] == [200, 404]


def test_the_systems_certificates_are_demanded_when_named():
    address = parse_address(make_url("postgresql://db/longtalk?sslrootcert=system&connect_timeout=15"))
    assert (address.ssl.verify_mode, address.ssl.check_hostname) == (ssl.CERT_REQUIRED, True)
    assert (address.dsn, address.connect_seconds) == ("postgresql://db/longtalk", 15)


@pytest.mark.parametrize("option", ["gssencmode=require", "connect_timeout=soon"])
def test_an_option_that_cannot_be_honoured_is_named(option):
    with pytest.raises(Misconfigured, match=option.partition("=")[0]):
        parse_address(make_url(f"postgresql://db/longtalk?{option}"))
