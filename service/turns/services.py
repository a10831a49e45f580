"""The running parts of Longtalk, as `service.app` wires them."""

from dataclasses import dataclass

from service.cache.responses import ResponseCache
from service.conversation.settings import Settings
from service.providers.embedders import Embedder
from service.providers.models import Models
from service.recall.memory import Memory
from service.storage.database import Database
from service.storage.erasure import Eraser
from service.storage.hot import Hot
from service.storage.jobs import Jobs
from service.storage.keys import Keys
from service.storage.log import MessageLog
from service.storage.queue import Queue
from service.storage.replays import Replays
from service.storage.sessions import Sessions
from service.summaries.store import SummaryStore
from service.summaries.summariser import Summariser
from service.turns.branches import Branches
from service.turns.composer import Composer
from service.turns.histories import Histories
from service.turns.pipeline import Turns
from service.turns.responses import Responses
from service.usage.allowances import Allowances
from service.usage.ledger import Ledger


@dataclass(frozen=True, slots=True)
class Services:
    settings: Settings
    database: Database
    hot: Hot
    queue: Queue
    jobs: Jobs
    keys: Keys
    allowances: Allowances
    log: MessageLog
    sessions: Sessions
    replays: Replays
    eraser: Eraser
    models: Models
    embedder: Embedder | None
    ledger: Ledger
    summaries: SummaryStore
    summariser: Summariser
    memory: Memory
    cache: ResponseCache
    composer: Composer
    turns: Turns
    branches: Branches
    histories: Histories
    responses: Responses
