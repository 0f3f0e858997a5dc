import json

import pytest

from tests.builder import gpu_server
from tests.gpu_texts import MATRIX, topo_matrix
from tests.rules.servers import shared_switches, with_files


@pytest.fixture
def best(hostcheck, tmp_path):
    def choose(server, count):
        out = hostcheck("affinity", "--from", server.write(tmp_path), "--gpus", count, "--format", "json").out
        return [gpu["index"] for gpu in json.loads(out)["gpus"]]

    return choose


def test_among_healthy_gpus_the_links_between_them_come_first(best, server):
    assert best(with_files(server, {MATRIX: topo_matrix(4, lambda a, b: 12 if (a, b) == (1, 3) else 4)}), 2) == [1, 3]


def test_then_a_close_nic(best, server):
    server.remove(server.nics[0])
    assert best(server, 1) == [1]


def test_then_a_nic_for_each(best):
    assert best(shared_switches(nics=(1, 2), gpus=2), 2) == [2, 3]


def test_then_a_short_way_over_pcie(best):
    server = gpu_server(3)
    for device in server.devices[6:]:
        device.node = 1
    assert best(server, 2) == [1, 2]
