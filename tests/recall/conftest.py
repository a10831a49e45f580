import pytest


@pytest.fixture
def no_kept_words(monkeypatch):
    """So that whatever a prompt quotes was found by recall."""
    monkeypatch.setattr("service.recall.recollector.kept_room", lambda history: 0)
