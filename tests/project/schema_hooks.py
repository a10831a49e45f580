"""Loaded by Schemathesis. With made-up ids nearly every call would end at a 404, so most calls get real ones."""

import json
import os

import schemathesis

IDS = json.loads(os.environ["REAL_IDS"])


@schemathesis.serializer("application/x-ndjson")
def as_lines(_, value):
    return value if isinstance(value, bytes) else json.dumps(value).encode() + b"\n"


@schemathesis.hook
def before_call(_, case, kwargs):
    for name, value in case.path_parameters.items():
        if case.method == "DELETE":
            # The real ones must last the run.
            case.path_parameters[name] = "gone" if any(str(value)[-32:] in each for each in IDS.values()) else value
        elif name in IDS and len(str(value)) != 2:
            case.path_parameters[name] = IDS[name]
