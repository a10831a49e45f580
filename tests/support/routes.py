"""Walks the OpenAPI document, so that a test of access covers every route, present or future."""

import json
import re

SECRET = "the vault code is zanzibar"


async def operations(api):
    """Every documented call, with its example body."""
    document = await api.ok("GET", "/openapi.json")
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            schema = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema")
            name = re.search(r"schemas/([\w-]+)", json.dumps(schema))
            body = document["components"]["schemas"][name[1]]["examples"][0] if name else None
            yield method.upper(), path, body


async def create_one_of_each(client):
    """One of everything that a path can name. A route with a new kind of id fails here until it is added."""
    session = await client.session(user="ada")
    [message] = await client.append(session, SECRET)
    turn = await client.turn(session, "hello")
    conversation = await client.ok("POST", "/v1/conversations", {"items": [{"role": "user", "content": SECRET}]})
    items = await client.ok("GET", f"/v1/conversations/{conversation['id']}/items")
    response = await client.ok("POST", "/v1/responses", {"model": "gpt-4o-mini", "input": SECRET})
    entry = await client.ok("POST", "/v1/users/ada/profile", {"text": SECRET})
    return {
        "session_id": session,
        "message_id": message["id"],
        "seq": turn["message"]["seq"],
        "conversation_id": conversation["id"],
        "item_id": items["data"][0]["id"],
        "response_id": response["id"],
        "entry_id": entry["id"],
        "user": "ada",
        "model": "gpt-4o-mini",
    }
