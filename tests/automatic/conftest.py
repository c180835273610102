import pytest

from tests.automatic.tables import shorten


@pytest.fixture
def short(monkeypatch):
    shorten(monkeypatch)
