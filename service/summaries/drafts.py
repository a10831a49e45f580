"""Drafts: the model's answers within an unfinished job, kept so that a retry never pays for one again."""

from hashlib import sha256

import orjson
from sqlalchemy import UpdateBase, bindparam, delete, select

from service.conversation.frozen import frozen
from service.conversation.sessions import Session
from service.storage.database import Database
from service.storage.writes import Binder, Write, hold_epoch
from service.summaries.tables import summary_drafts
from service.usage.payer import mark_progress

_FIND = select(summary_drafts.c.text).where(
    *(summary_drafts.c[name] == bindparam(name) for name in ("session_id", "job", "digest"))
)


def _insert(bind: Binder) -> UpdateBase:
    return bind.insert(summary_drafts, *summary_drafts.c.keys()).on_conflict_do_nothing()


def _delete(bind: Binder) -> UpdateBase:
    return delete(summary_drafts).where(*(summary_drafts.c[name] == bind(name) for name in ("session_id", "job")))


@frozen
class Draft:
    text: str | None
    """None if the model refused."""


@frozen
class Drafts:
    """One job's drafts, each under the digest of what the model was given."""

    database: Database
    session: Session
    job: str

    async def find(self, given: object) -> Draft | None:
        rows = await self.database.execute(_FIND, **self._key(given))
        return Draft(rows[0].text) if rows else None

    async def save(self, given: object, text: str | None) -> None:
        """Store an answer. Raises `Stale` if a message was erased since the job began."""
        row = self._key(given) | {"tenant": self.session.tenant, "epoch": self.session.epoch, "text": text}
        await self.database.write(hold_epoch(self.session), Write(_insert, row))
        mark_progress()

    def clear(self) -> Write:
        return Write(_delete, {"session_id": self.session.id, "job": self.job})

    def _key(self, given: object) -> dict[str, str]:
        return {"session_id": self.session.id, "job": self.job, "digest": sha256(orjson.dumps(given)).hexdigest()}
