"""The native API: make a session, then post only each new turn."""

import os

import httpx2

url = os.environ.get("LONGTALK_URL", "http://127.0.0.1:8000")
with httpx2.Client(base_url=url, headers={"Authorization": f"Bearer {os.environ['LONGTALK_KEY']}"}, timeout=120) as api:
    session = api.post("/v1/sessions", json={"system": "You are a shop's assistant."}).raise_for_status().json()
    for text in ("My order number is 48213.", "What is my order number?"):
        answer = api.post(f"/v1/sessions/{session['id']}/turns", json={"content": text}).raise_for_status().json()
        print(answer["message"]["content"], f"({answer['usage']['prompt_tokens']} prompt tokens)")
