import ipaddress
import re

import pytest

from tests.builder import gpu_server
from tests.rules.servers import port_folder

ADDRESSES = ["fe80::1", "::ffff:198.18.0.10", "::ffff:198.19.0.10", "2001:db8:1::10", "2001:db8:2::10"]


def chosen(addresses, env, hostcheck, folder):
    """Each address has two entries, RoCE v1 and then v2."""
    server = gpu_server(1)
    port = port_folder(server.nics[0])
    for index in range(2 * len(addresses)):
        server.files |= {
            f"{port}/gids/{index}": ipaddress.ip_address(addresses[index // 2]).packed.hex(":", 2),
            f"{port}/gid_attrs/types/{index}": ("IB/RoCE v1", "RoCE v2")[index % 2],
            f"{port}/gid_attrs/ndevs/{index}": "rail0",
        }
    server.nccl_conf |= {f"NCCL_IB_{name}": value for name, value in env.items()}
    return int(re.search(r"GID +index (\d+)", hostcheck("nccl", "--from", server.write(folder)).out)[1])


@pytest.mark.parametrize(
    ("env", "index"),
    [
        ({}, 3),
        ({"GID_INDEX": -1}, 3),
        ({"ROCE_VERSION_NUM": 1}, 2),
        ({"ADDR_RANGE": "198.19.0.1/16"}, 5),
        ({"ADDR_RANGE": "198.19.0.10"}, 3),
        ({"ADDR_RANGE": "nonsense/16"}, 3),
        ({"ADDR_FAMILY": "AF_INET6"}, 7),
        ({"ADDR_FAMILY": "AF_INET6", "ADDR_RANGE": "2001:db8:2::1/48"}, 9),
    ],
)
def test_the_first_routable_gid_of_the_wanted_family_version_and_range_is_taken(env, index, hostcheck, tmp_path):
    assert chosen(ADDRESSES, env, hostcheck, tmp_path) == index
