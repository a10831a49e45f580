"""Generated requests, valid and not, against the OpenAPI document. EXAMPLES=200 makes a longer run."""

import asyncio
import os
import sys

import pytest

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@pytest.mark.on("postgres")
@pytest.mark.timeout(0 if "EXAMPLES" in os.environ else 400)
async def test_no_request_gets_a_5xx_or_an_answer_outside_the_schema(api, tmp_path):
    session = await api.session(user="ada")
    message = (await api.turn(session, "My order is 48213."))["message"]
    conversation = await api.ok("POST", "/v1/conversations", {"items": [{"role": "user", "content": "hello"}]})
    response = await api.ok("POST", "/v1/responses", {"input": "hello"})
    # With made-up ids nearly every call would end at a 404. Erasing is left to those, so that the real ones last.
    ids = {"session_id": session, "message_id": message["id"], "conversation_id": conversation["id"]}
    ids |= {"response_id": response["id"]}
    known = ", ".join(f'"path.{name}" = "{value}"' for name, value in ids.items())
    config = f'[[operations]]\nexclude-method = "DELETE"\nparameters = {{ {known} }}\n'
    (tmp_path / "schemathesis.toml").write_text(config)

    thorough = "EXAMPLES" in os.environ
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{api.url}/openapi.json"),
        *("--header", f"Authorization: Bearer {api.key}", "--checks", CHECKS, "--seed", "1", "--no-shrink"),
        *("--phases", "examples,coverage,fuzzing" if thorough else "examples,fuzzing"),
        *("--max-examples", os.environ.get("EXAMPLES", "3"), "--suppress-health-check", "all"),
        *("--generation-database", "none", "--max-redirects", "0"),
        cwd=tmp_path,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output = (await process.communicate())[0].decode()
    assert process.returncode == 0, output
    assert "passed" in output
