"""The product's own path, run in this process on a throwaway store, with a scripted model in place of the provider."""

import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from aiohttp import web

from service.context.values import Prompt
from service.conversation.errors import UpstreamFailed
from service.conversation.frozen import frozen
from service.conversation.messages import Message, NewMessage, text_of
from service.conversation.options import Options
from service.conversation.sessions import DEFAULT_TENANT, Session
from service.conversation.settings import Settings
from service.conversation.settings.providers import ModelEntry, ProviderEntry
from service.jobs.store import enqueue
from service.profiles.choosing import INSTRUCTIONS as PROFILE_INSTRUCTIONS
from service.services import Services
from service.storage.paging import Paging
from service.storage.sessions import blank_session
from service.tokens.vocabulary import O200K
from service.turns.requests import TurnRequest

OpenServices = Callable[[Settings], AbstractAsyncContextManager[Services]]
"""`service.app.open_services`, which stands above this package."""

SUMMARY_MODEL = "scripted-summariser"

_PROVIDER = "scripted"
_WINDOW = 128_000
_APPENDED_AT_ONCE = 1000
_FILLER = " filler"
_LENGTH_ASKED = re.compile(r"(\d+) tokens \(about")


class ScriptedModel:
    """The provider's stand-in. Its summaries are filler of the length asked for: they take room and earn no score."""

    def __init__(self, summary_tokens: int) -> None:
        self.reply: Message = {"role": "assistant", "content": "Okay."}
        """What the chat model says next."""
        self._summary_tokens = summary_tokens

    async def answer(self, request: web.Request) -> web.Response:
        body = await request.json()
        message = self.reply
        if body["model"] == SUMMARY_MODEL:
            asked = _LENGTH_ASKED.search(text_of(body["messages"][0]))
            tokens = int(asked[1]) if asked else self._summary_tokens
            message = {"role": "assistant", "content": O200K.clip(_FILLER * tokens, tokens)}
        if text_of(body["messages"][0]) == PROFILE_INSTRUCTIONS:
            message = {"role": "assistant", "content": "none"}
        reason = "tool_calls" if message.get("tool_calls") else "stop"
        return web.json_response({"choices": [{"index": 0, "message": message, "finish_reason": reason}]})


@frozen
class Harness:
    """The running services, with shortcuts for making sessions and building their prompts."""

    services: Services
    script: ScriptedModel
    model: str

    async def session(self, options: Options, **values: Any) -> Session:
        session = blank_session(DEFAULT_TENANT, self.model, options=options.layer(), **values)
        return await self.services.sessions.create(session)

    async def append(self, session: Session, messages: Sequence[NewMessage]) -> Session:
        for at in range(0, len(messages), _APPENDED_AT_ONCE):
            await self.services.turns.append(session.tenant, session.id, messages[at : at + _APPENDED_AT_ONCE])
        return await self.settled(session)

    async def variant(self, session: Session, options: Options) -> Session:
        """The same history under other settings. It is a fork, so nothing is indexed or embedded again."""
        fork = await self.services.sessions.fork(session, session.last_seq, options=options.layer())
        if options.context.summarises:
            await self.services.database.write(enqueue(fork, "summary"))
        return await self.settled(fork)

    async def settled(self, session: Session) -> Session:
        """The session once the worker has run all its jobs."""
        await self.services.worker.drain()
        if failed := await self.services.jobs.page(Paging(1), failed=True):
            raise UpstreamFailed(f"The {failed[0].kind} job failed: {failed[0].error}")
        return await self.services.sessions.get(None, session.id)

    async def prompt(self, session: Session, content: str) -> Prompt:
        """What a turn with this content would send."""
        request = TurnRequest([NewMessage({"role": "user", "content": content})])
        return (await self.services.composer.compose(session, request)).prompt


@asynccontextmanager
async def open_harness(settings: Settings, open_services: OpenServices, model: str) -> AsyncIterator[Harness]:
    """`model` decides how tokens are counted and priced. Of the configured providers, only the embedder's is called."""
    script = ScriptedModel(settings.summary_max_tokens)
    application = web.Application(client_max_size=settings.max_body_bytes)
    application.router.add_post("/chat/completions", script.answer)
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        with TemporaryDirectory(prefix="longtalk-eval-") as folder:
            scripted = _scripted(settings, model, Path(folder), f"http://127.0.0.1:{runner.addresses[0][1]}")
            async with open_services(scripted) as services:
                yield Harness(services, script, model)
    finally:
        await runner.cleanup()


def _scripted(settings: Settings, model: str, folder: Path, url: str) -> Settings:
    entry = settings.models.get(model, ModelEntry())
    window = entry.context_window or settings.context_window or _WINDOW
    models = {
        model: entry.model_copy(update={"provider": _PROVIDER, "context_window": window}),
        SUMMARY_MODEL: ModelEntry(provider=_PROVIDER, same_as=model, context_window=_WINDOW),
    }
    return settings.model_copy(
        update={
            "data_dir": folder,
            "database_url": None,
            "redis_url": None,
            "model": model,
            "tokenizer": settings.tokenizer if model == settings.model else None,
            "summary_model": SUMMARY_MODEL,
            "providers": settings.providers | {_PROVIDER: ProviderEntry(base_url=url, kind="generic")},
            "models": settings.models | models,
            # A figure should not depend on how busy the machine is.
            "embedder_wait_seconds": settings.upstream_timeout_seconds,
        }
    )
