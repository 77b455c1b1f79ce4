import pytest

from streamdiv.store.backends.directory import open_directory


@pytest.fixture
def store(tmp_path):
    with open_directory(tmp_path / "state") as opened:
        yield opened


@pytest.fixture
def transaction(store):
    with store.database.begin_write() as opened:
        yield opened
