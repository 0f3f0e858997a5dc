import pytest

from tests.builder import gpu_server


@pytest.fixture
def server():
    return gpu_server(4)
