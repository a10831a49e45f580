from tests.openai.conftest import client  # noqa: F401 (a fixture)
