import sys
from typing import NamedTuple

import pytest
from hypothesis import settings

from hostcheck.cli import execute

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


class Ran(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def _own_state(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HOSTCHECK_STATE_DIR", str(tmp_path_factory.getbasetemp() / "state"))
    monkeypatch.setenv("HOSTCHECK_DEBUG", "1")


@pytest.fixture
def hostcheck(capsys):
    """Runs the command line in this process."""

    def run(*arguments):
        status = execute(list(map(str, arguments)))
        sys.stdout.flush()
        return Ran(status, *capsys.readouterr())

    return run
