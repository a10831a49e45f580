"""How commands name the database that they work on."""

from service.conversation.settings import Settings
from service.storage.database import database_url


def store_name(settings: Settings) -> str:
    """Postgres's address without its password, or the SQLite file's path."""
    url = database_url(settings)
    return f"Postgres at {url.host}:{url.port or 5432}/{url.database}" if url.host else str(url.database)
