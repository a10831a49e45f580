"""What the stand-ins share: a script of replies, a bill, and a server on loopback."""

from collections import Counter, deque
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import sha256

import orjson
from aiohttp import web

from service.tokens.vocabulary import O200K
from tests.support.hosted.sdk_types import mismatch
from tests.support.model import Failure

KEY = "hosted-provider-key"
EXPIRED = "https://images.example/expired.png"
"""An image that the stand-ins cannot download. They fetch nothing."""


@dataclass
class Says:
    text: str = ""
    calls: list = field(default_factory=list)
    """Of (name, arguments as JSON text)."""
    thinking: str = ""
    is_cut: bool = False
    fails_after: int | None = None
    """Send an error event after this many events of a stream."""
    deltas: list | None = None
    """The text as it is streamed, if not in the usual pieces."""


class Refused(Exception):
    pass


def require(condition, message):
    if not condition:
        raise Refused(message)


def digest(*values):
    return sha256(orjson.dumps(values, option=orjson.OPT_SORT_KEYS)).hexdigest()[:24]


count = lru_cache(maxsize=8192)(O200K.count)


def pieces(text):
    return [text[start : start + 7] for start in range(0, len(text), 7)]


class StandIn:
    """A reply is a str, Says or Failure. Subclasses have `path`, `model`, `rates`, `read`, `write` and `error`."""

    def __init__(self):
        self.respond = lambda body: "Okay."
        self.requests, self.refusals, self.listed = [], [], []
        self.tokens = Counter()
        """Billed so far: fresh, read, written and output."""
        self.cache = set()
        self._replies, self._valid = deque(), set()

    def say(self, *replies):
        self._replies.extend(replies)

    @property
    def bill(self):
        return sum(self.tokens[name] * rate for name, rate in self.rates.items()) / 1e6

    @property
    def read_share(self):
        return self.tokens["read"] / (self.tokens["read"] + self.tokens["written"] + self.tokens["fresh"])

    def check(self, value, shape, path=""):
        """A history is sent again on every turn, so what has passed is remembered."""
        if (key := (path.partition(".")[0], orjson.dumps(value))) not in self._valid:
            require(not (fault := mismatch(value, shape, path)), fault)
            self._valid.add(key)

    def charge(self, prefixes, markers, *, shortest, look_back):
        """`prefixes` has the digest and tokens of the prompt up to each block; `markers` are places in it."""
        markers = [at for at in markers if prefixes[at][1] >= shortest]
        seen = [prefixes[at] for marker in markers for at in range(max(marker - look_back, 0), marker + 1)]
        read = max((tokens for key, tokens in seen if key in self.cache), default=0)
        written = max((prefixes[at][1] for at in markers), default=0) - read
        self.cache.update(prefixes[at][0] for at in markers if prefixes[at][1] > read)
        return Counter(fresh=prefixes[-1][1] - read - written, read=read, written=written)

    async def __aenter__(self):
        app = web.Application(client_max_size=2**28)
        app.router.add_post(f"/v1{self.path}", self._answer)
        app.router.add_get("/v1/models", self._models)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    async def __aexit__(self, error_type, *_):
        await self._runner.cleanup()
        assert error_type or not self._replies, f"Scripted replies were never asked for: {self._replies}"

    async def _models(self, request):
        return web.json_response({"data": self.listed})

    async def _answer(self, request):
        body = orjson.loads(await request.read())
        self.requests.append(body)
        try:
            used, prefix = self.read(body, request.headers)
        except Refused as refused:
            self.refusals.append(str(refused))
            return web.json_response(self.error(str(refused)), status=400)
        reply = self._replies.popleft() if self._replies else self.respond(body)
        if isinstance(reply, Failure):
            error = self.error(reply.body) if isinstance(reply.body, str) else reply.body
            return web.json_response(error, status=reply.status, headers=reply.headers)
        says = Says(reply) if isinstance(reply, str) else reply
        used["output"] = count(says.text + says.thinking + "".join(map("".join, says.calls))) + 1
        self.tokens += used
        whole, events = self.write(says, used, prefix)
        if not body.get("stream"):
            return web.json_response(whole)
        if says.fails_after is not None:
            events = [*events[: says.fails_after], self.overloaded]
        frames = (b"event: %b\ndata: %b\n\n" % (event["type"].encode(), orjson.dumps(event)) for event in events)
        return web.Response(body=b"".join(frames), content_type="text/event-stream")
