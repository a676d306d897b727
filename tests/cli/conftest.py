from pathlib import Path

import pytest

from tests.support.cli import own_folder

__all__ = ["own_folder"]


@pytest.fixture
def handlers(monkeypatch):
    """The handlers in sample_handlers.py, as a user's module in the current directory."""
    source = Path(__file__).with_name("sample_handlers.py")
    Path(source.name).write_text(source.read_text())
    monkeypatch.setenv("ROTA_HANDLERS", source.stem)
