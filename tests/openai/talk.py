"""Short words for what these tests say and look at."""

import openai
from sqlalchemy import func, select

from service.storage.schema import metadata


def client_of(api, **options):
    """The real SDK, holding every answer to its own types."""
    options = {"max_retries": 0, "_strict_response_validation": True} | options
    return openai.AsyncOpenAI(base_url=f"{api.url}/v1", api_key=api.key, **options)


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def said(request):
    return [message["content"] for message in request["messages"]]


async def rows(api, table):
    return (await api.services.database.execute(select(func.count()).select_from(metadata.tables[table])))[0][0]


async def sessions(api):
    return (await api.ok("GET", "/v1/sessions", params={"limit": 1000, "order": "asc"}))["data"]
