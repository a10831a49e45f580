"""The chat page's own server. It serves the page, and trades Longtalk's key for a token that opens one user's chats."""

import os
import secrets
from pathlib import Path
from urllib.parse import quote

import httpx2
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

URL, KEY = os.environ.get("LONGTALK_URL", "http://127.0.0.1:8000"), os.environ["LONGTALK_KEY"]

app = FastAPI(openapi_url=None)


@app.post("/token")
def mint_token(request: Request) -> JSONResponse:
    # Your application takes the user from its own sign-in. Here each browser is a guest, known by a secret cookie.
    guest = request.cookies.get("guest") or secrets.token_urlsafe(24)
    path = f"/v1/users/guest-{quote(guest, safe='')}/tokens"
    minted = httpx2.post(URL + path, headers={"Authorization": f"Bearer {KEY}"}).raise_for_status().json()
    response = JSONResponse({"url": URL, "token": minted["token"]})
    response.set_cookie("guest", guest, max_age=365 * 24 * 3600, httponly=True, samesite="strict")
    return response


app.mount("/", StaticFiles(directory=Path(__file__).parent / "page", html=True))
