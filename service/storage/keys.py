"""The admin key and tenants' keys. Only a digest of a tenant's key is stored."""

import hashlib
import os
import secrets
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from cachetools import TTLCache
from sqlalchemy import bindparam, func, insert, select, update

from service.concurrency.single_flight import SingleFlight
from service.conversation.errors import NotFound, Unauthenticated
from service.conversation.frozen import frozen
from service.conversation.sessions import Caller, is_id, new_id, now
from service.conversation.settings import Settings
from service.storage.database import AnyRow, Database
from service.storage.paging import Paging
from service.storage.schema import api_keys

TRUST_SECONDS = 1
"""How long a replica goes on accepting a key that was revoked elsewhere."""

_SHOWN = [column for column in api_keys.c if column.name != "digest"]
_FIND = select(*_SHOWN).where(api_keys.c.digest == bindparam("digest"), api_keys.c.revoked_at.is_(None))


Permission = Literal["system", "background", "model", "tools", "settings", "assistant", "links", "profile"]


@frozen
class UserGrant:
    """The one end user that a user token stands for, with its permissions and limits."""

    name: str
    permissions: tuple[Permission, ...]
    requests_per_minute: int | None
    tokens_per_day: int | None


@frozen
class Grant:
    """Who a valid key stands for, and its limits. A user token has its key's, narrowed by `user`."""

    caller: Caller
    requests_per_minute: int | None = None
    tokens_per_day: int | None = None
    user: UserGrant | None = None


def admin_key_file(settings: Settings) -> Path:
    return settings.data_dir / "admin-key"


def read_admin_key(settings: Settings) -> str | None:
    if settings.admin_key:
        return settings.admin_key.get_secret_value()
    try:
        return admin_key_file(settings).read_text("utf-8-sig").strip() or None
    except FileNotFoundError:
        return None


def make_admin_key(settings: Settings) -> None:
    """Write a new admin key file. Of processes that start together, the first to finish wins."""
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=settings.data_dir) as draft, suppress(FileExistsError):
        print(_new_secret(), file=draft, flush=True)
        os.link(draft.name, admin_key_file(settings))


class Keys:
    """Makes, checks and revokes keys."""

    def __init__(self, settings: Settings, database: Database) -> None:
        admin_key = read_admin_key(settings)
        self.admin_digest = _digest(admin_key) if admin_key else None
        self._database = database
        self._trusted: TTLCache[str, Grant] = TTLCache(maxsize=10_000, ttl=TRUST_SECONDS)
        self._look_ups: SingleFlight[Grant] = SingleFlight()

    async def check(self, secret: str) -> Grant:
        digest = _digest(secret)
        if digest == self.admin_digest:
            return Grant(Caller())
        # A burst of requests would otherwise each take a connection to look up the same key.
        return self._trusted.get(digest) or await self._look_ups.join(digest, lambda: self._look_up(digest))

    async def _look_up(self, digest: str) -> Grant:
        rows = await self._database.execute(_FIND, digest=digest)
        if not rows:
            raise Unauthenticated("This key is unknown to Longtalk, or has been revoked.")
        key = rows[0]
        grant = self._trusted[digest] = Grant(Caller(key.tenant, key.id), key.requests_per_minute, key.tokens_per_day)
        return grant

    async def create(self, **values: Any) -> tuple[AnyRow, str]:
        """The key's record, and its secret, which is not to be had again."""
        secret = _new_secret()
        row = insert(api_keys).values(id=new_id("key"), digest=_digest(secret), created_at=now(), **values)
        return (await self._database.execute(row.returning(*_SHOWN)))[0], secret

    async def page(self, paging: Paging, tenant: str | None) -> Sequence[AnyRow]:
        query = select(*_SHOWN) if tenant is None else select(*_SHOWN).where(api_keys.c.tenant == tenant)
        return await self._database.execute(paging.apply(query, api_keys.c.id, paging.after))

    async def revoke(self, key_id: str) -> AnyRow:
        moment = func.coalesce(api_keys.c.revoked_at, bindparam("now", now(), api_keys.c.revoked_at.type))
        revoking = update(api_keys).where(api_keys.c.id == key_id).values(revoked_at=moment).returning(*_SHOWN)
        rows = await self._database.execute(revoking) if is_id(key_id) else ()
        if not rows:
            raise NotFound("There is no key with that id.", code="key_not_found")
        self._trusted.clear()
        return rows[0]


def _new_secret() -> str:
    return f"lt-{secrets.token_urlsafe(32)}"


def _digest(secret: str) -> str:
    """The stored form of a key. It is 256 random bits, so a slow password hash would add nothing."""
    return hashlib.sha256(secret.encode()).hexdigest()
