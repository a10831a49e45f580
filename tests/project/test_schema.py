"""Generated requests, valid and not, against the OpenAPI document. EXAMPLES=200 makes a longer run."""

import asyncio
import json
import os
import sys
from pathlib import Path

import pytest

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@pytest.mark.on("postgres")
@pytest.mark.timeout(0 if "EXAMPLES" in os.environ else 400)
async def test_no_request_gets_a_5xx_or_an_answer_outside_the_schema(api, tmp_path):
    session = await api.session()
    message = (await api.turn(session, "My order is 48213."))["message"]
    conversation = await api.ok("POST", "/v1/conversations", {"items": [{"role": "user", "content": "hello"}]})
    response = await api.ok("POST", "/v1/responses", {"input": "hello"})
    ids = {"session_id": session, "message_id": message["id"], "conversation_id": conversation["id"]}
    ids |= {"response_id": response["id"]}
    hooks = {
        "SCHEMATHESIS_HOOKS": "schema_hooks",
        "PYTHONPATH": str(Path(__file__).parent),
        "REAL_IDS": json.dumps(ids),
    }

    thorough = "EXAMPLES" in os.environ
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{api.url}/openapi.json"),
        *("--header", f"Authorization: Bearer {api.key}", "--checks", CHECKS, "--seed", "1", "--no-shrink"),
        *("--phases", "examples,coverage,fuzzing" if thorough else "examples,fuzzing"),
        *("--max-examples", os.environ.get("EXAMPLES", "3"), "--suppress-health-check", "all"),
        *("--generation-database", "none", "--max-redirects", "0"),
        cwd=tmp_path,
        env=os.environ | hooks,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output = (await process.communicate())[0].decode()
    assert process.returncode == 0, output
    assert len(await api.messages(session)) > 2, "No generated call reached the real session."
    print(output)
