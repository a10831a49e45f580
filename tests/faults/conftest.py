from contextlib import ExitStack
from itertools import count

import pytest

from tests.support.model import MODEL
from tests.support.processes import Process, Replica
from tests.support.service import ADMIN_KEY


@pytest.fixture
def launch(store, model, tmp_path):
    """`launch("serve", *arguments, **settings)` starts that command on the test's store, as a real process."""
    shared = store | {"openai_base_url": model.url, "model": MODEL, "admin_key": ADMIN_KEY}
    logs = (tmp_path / f"{number}.log" for number in count())
    with ExitStack() as stack:

        def one(command, *arguments, **settings):
            kind, arguments = (Replica, arguments) if command == "serve" else (Process, (command, *arguments))
            return stack.enter_context(kind(next(logs), *arguments, **shared | settings))

        yield one
