"""A Postgres URL as hosts hand it out, translated for asyncpg.

asyncpg reads most of libpq's options from the URL, and sends every other to the server as a setting. So the options
that are meant for another client must be taken out first.
"""

from ssl import SSLContext, create_default_context

from sqlalchemy import URL

from service.conversation.errors import Misconfigured
from service.conversation.frozen import frozen

CONNECT_SECONDS = 2.5
"""The default time to connect: short enough that a request gets its 503 before a proxy gives up on it."""

_CLIENT_OPTIONS = (
    # libpq's. The watchdog in postgres.py does the work of keepalives.
    *("channel_binding", "fallback_application_name", "keepalives", "load_balance_hosts", "tcp_user_timeout"),
    *("gssdelegation", "sslcompression", "sslsni"),
    # Prisma's and Supabase's. A pooler is noticed on connecting.
    *("connection_limit", "pgbouncer", "pool_timeout", "socket_timeout", "statement_cache_size", "supa"),
)
"""Prefixes of the options that only tune another client."""


@frozen
class Address:
    dsn: str
    connect_seconds: float
    ssl: SSLContext | None
    """None leaves it to the options in `dsn`."""


def parse_address(url: URL) -> Address:
    query = {name: values[-1] for name, values in url.normalized_query.items() if not name.startswith(_CLIENT_OPTIONS)}
    if query.pop("gssencmode", None) == "require":
        raise Misconfigured("LONGTALK_DATABASE_URL: `gssencmode=require` is not supported. Encrypt with `sslmode`.")
    if not (seconds := query.pop("connect_timeout", "0")).isdecimal():
        raise Misconfigured("LONGTALK_DATABASE_URL: `connect_timeout` must be a whole number of seconds.")
    # A pooler refuses `search_path`, so the default is not sent.
    if (schema := query.pop("schema", "public")) != "public":
        query["search_path"] = '"{}"'.format(schema.replace('"', '""'))
    ssl = None
    if query.get("sslrootcert") == "system":
        del query["sslrootcert"]
        ssl = create_default_context()  # It checks the host's name too, as libpq does with this option.
    dsn = url.set(drivername="postgresql", query=query).render_as_string(hide_password=False)
    return Address(dsn, int(seconds) or CONNECT_SECONDS, ssl)
