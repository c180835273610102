from collections.abc import Callable
from pathlib import Path

import pytest

from tallyboost.cli import main


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def succeeds(capsys: pytest.CaptureFixture[str]) -> Callable[..., str]:
    """Runs a command, given as words and then further arguments, and returns what it printed."""

    def run(command: str, *more: str) -> str:
        status = main([*command.split(), *more])
        printed = capsys.readouterr()
        assert status == 0, printed.err
        return printed.out + printed.err

    return run


@pytest.fixture
def fails(capsys: pytest.CaptureFixture[str]) -> Callable[..., str]:
    """Runs a command that must fail and leave no file behind, and returns its message."""

    def run(command: str, status: int = 1) -> str:
        before = set(Path().iterdir())
        try:
            assert main(command.split()) == status
        except SystemExit as exit:
            if exit.code != status:
                raise
        assert set(Path().iterdir()) == before
        return capsys.readouterr().err

    return run
