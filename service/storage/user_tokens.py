"""User tokens: short-lived JWTs that a key makes for one end user's browser.

A token is signed with its user's secret together with its key's digest. So every replica can check it, and it dies when
the key is revoked or the user's secret is deleted, as erasing the user does.
"""

import secrets
import time
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import jwt
from cachetools import TTLCache
from pydantic import BaseModel, ValidationError
from sqlalchemy import bindparam, case, delete, exists, select

from service.conversation.errors import Unauthenticated
from service.conversation.sessions import Caller, now
from service.conversation.shapes import Name, Tenant
from service.storage.database import Database
from service.storage.keys import TRUST_SECONDS, Grant, Keys, UserGrant
from service.storage.schema import api_keys, sessions, token_secrets
from service.storage.writes import Binder

TOKEN_PREFIX = "ltu-"
_ALGORITHM = "HS256"
_SIGNED_SECONDS = 600
"""How long a good signature is not checked again, while the key that it was made with stays the same."""

_THIS = (token_secrets.c.tenant == bindparam("tenant"), token_secrets.c.user == bindparam("user"))
_LIVE_KEY = (api_keys.c.id == bindparam("key_id")) & api_keys.c.revoked_at.is_(None)
_FIND = (
    select(token_secrets.c.secret, api_keys.c.digest, api_keys.c.requests_per_minute, api_keys.c.tokens_per_day)
    .outerjoin_from(token_secrets, api_keys, _LIVE_KEY & (api_keys.c.tenant == token_secrets.c.tenant))
    .where(*_THIS)
)


class _Signer(BaseModel):
    """The claims that say which secrets signed a token. They are read before the signature can be checked."""

    tenant: Tenant
    sub: Name
    key_id: Name


class UserTokens:
    """Makes, checks and revokes user tokens."""

    def __init__(self, database: Database, keys: Keys) -> None:
        self._database = database
        self._keys = keys
        self._trusted: TTLCache[str, tuple[Grant, int]] = TTLCache(maxsize=10_000, ttl=TRUST_SECONDS)
        self._signed: TTLCache[str, tuple[_Signer, str, Any]] = TTLCache(maxsize=10_000, ttl=_SIGNED_SECONDS)

    async def create(self, caller: Caller, user: UserGrant, seconds: int) -> tuple[str, datetime]:
        """A token, and when it expires."""
        expires_at = datetime.fromtimestamp(int(time.time()) + seconds, UTC)
        row = Binder("", self._database.is_postgres).insert(token_secrets, *token_secrets.c.keys())
        old, new = token_secrets.c.expires_at, row.excluded.expires_at
        renewed = {"tokens_per_day": row.excluded.tokens_per_day, "expires_at": case((new > old, new), else_=old)}
        await self._database.execute(
            row.on_conflict_do_update(index_elements=list(token_secrets.primary_key), set_=renewed),
            tenant=caller.tenant,
            user=user.name,
            secret=secrets.token_hex(32),
            tokens_per_day=user.tokens_per_day,
            expires_at=expires_at,
        )
        signer = _Signer(tenant=caller.tenant, sub=user.name, key_id=caller.key_id)
        signing_key, _ = await self._find(signer)
        claims = signer.model_dump() | {"exp": expires_at, "grant": asdict(user)}
        return TOKEN_PREFIX + jwt.encode(claims, signing_key, _ALGORITHM), expires_at

    async def check(self, token: str) -> Grant:
        if (trusted := self._trusted.get(token)) is None:
            trusted = self._trusted[token] = await self._verify(token.removeprefix(TOKEN_PREFIX))
        grant, expires_at = trusted
        if expires_at <= time.time():
            raise Unauthenticated("This user token has expired. Ask your server for a new one.", code="token_expired")
        return grant

    async def revoke(self, tenant: str, user: str) -> None:
        """End all of a user's tokens: here at once, and on other replicas within `TRUST_SECONDS`."""
        await self._database.execute(delete(token_secrets).where(*_THIS), tenant=tenant, user=user)
        self.recheck_all()

    def recheck_all(self) -> None:
        self._trusted.clear()

    async def expire(self) -> None:
        """Forget the users who have no token and no session left."""
        row = token_secrets.c
        has_sessions = exists().where(sessions.c.tenant == row.tenant, sessions.c.user == row.user)
        await self._database.execute(delete(token_secrets).where(row.expires_at <= now(), ~has_sessions))

    async def _verify(self, token: str) -> tuple[Grant, int]:
        signer, signed_with, claims = self._signed.get(token) or (None, None, {})
        try:
            signer = signer or _Signer.model_validate(jwt.decode(token, options={"verify_signature": False}))
            signing_key, limits = await self._find(signer)
            if signing_key != signed_with:
                # The caller checks the expiry, also when it has the grant from the cache.
                claims = jwt.decode(token, signing_key, [_ALGORITHM], options={"verify_exp": False})
                self._signed[token] = signer, signing_key, claims
        except (jwt.InvalidTokenError, ValidationError):
            raise _invalid() from None
        user = UserGrant(**claims["grant"] | {"permissions": tuple(claims["grant"]["permissions"])})
        caller = Caller(signer.tenant, signer.key_id)
        return Grant(caller, limits[0], limits[1], user), claims["exp"]

    async def _find(self, signer: _Signer) -> tuple[str, Any]:
        """The signing key, and the rate limit and quota of the key that made the token."""
        named = {"tenant": signer.tenant, "user": signer.sub, "key_id": signer.key_id}
        for secret, key_digest, *limits in await self._database.execute_prepared(_FIND, named):
            if digest := self._keys.admin_digest if Caller(key_id=signer.key_id).is_admin else key_digest:
                return secret + digest, limits
        raise _invalid()


def _invalid() -> Unauthenticated:
    return Unauthenticated("This user token is not valid, or it ended with its key or its user.", code="invalid_token")
