import pytest

from tests.lab.guest import Guest
from tests.lab.machine import boot


@pytest.fixture(scope="session")
def machine(tmp_path_factory):
    with boot(tmp_path_factory.mktemp("lab")) as booted:
        yield booted


@pytest.fixture
def guest(machine):
    guest = Guest(machine)
    yield guest
    guest.tidy()
