"""The running parts of Longtalk, as `service.app` wires them."""

from service.cache.responses import ResponseCache
from service.conversation.frozen import frozen
from service.conversation.settings import Settings
from service.erasure.eraser import Eraser
from service.histories.histories import Histories
from service.jobs.queue import Queue
from service.jobs.store import Jobs
from service.jobs.worker import Worker
from service.profiles.profiles import Profiles
from service.providers.embedders import Embedder
from service.providers.models import Models
from service.recall.memory import Memory
from service.storage.database import Database
from service.storage.idempotency import IdempotencyStore
from service.storage.keys import Keys
from service.storage.log import MessageLog
from service.storage.redis_client import RedisClient
from service.storage.sessions import Sessions
from service.storage.user_tokens import UserTokens
from service.summaries.store import SummaryStore
from service.summaries.summariser import Summariser
from service.turns.composer import Composer
from service.turns.pipeline import Turns
from service.turns.recent_messages import RecentMessageCache
from service.usage.allowances import Allowances
from service.usage.ledger import Ledger
from service.usage.model_calls import ModelCalls


@frozen
class Services:
    settings: Settings
    database: Database
    redis: RedisClient
    queue: Queue
    jobs: Jobs
    keys: Keys
    user_tokens: UserTokens
    allowances: Allowances
    log: MessageLog
    sessions: Sessions
    idempotency: IdempotencyStore
    eraser: Eraser
    models: Models
    embedder: Embedder | None
    ledger: Ledger
    calls: ModelCalls
    summaries: SummaryStore
    summariser: Summariser
    memory: Memory
    profiles: Profiles
    cache: ResponseCache
    recent: RecentMessageCache
    composer: Composer
    turns: Turns
    histories: Histories
    worker: Worker
