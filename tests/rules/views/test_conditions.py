"""Each condition of a known bad release, as a log and a host show it."""

import pytest

from hostcheck.rules.views.logs.logged import logged_job
from hostcheck.rules.views.releases.conditions import CONDITIONS
from tests.builder import gpu_server
from tests.checking import check
from tests.nccl_logs import info, rank_lines, read_log, text_of
from tests.rules.servers import shared_switches, switchless_server
from tests.software_hosts import nvidia_server, with_rank

EFA = "NET/OFI Selected provider is efa, fabric is efa-direct (found 32 nics)"
TCP = "NET/OFI Selected provider is tcp, fabric is tcp (found 1 nics)"
ONLY_A_VERSION = [info("a", "NCCL version 2.27.7+cuda12.9")]
A100, FIRST_ADA, GH200, GB200 = 0x20B2, 0x2600, 0x2342, 0x2941


def logged(*first, **start):
    return rank_lines("a", channels=1, first=first, **start)


def setting(name, value):
    return logged(f"{name} set by environment to {value}.")


@pytest.mark.parametrize(
    ("name", "lines", "holds"),
    [
        ("efa", logged(EFA), True),
        ("efa", logged(EFA, nodes=1), False),
        ("efa", logged(TCP), False),
        ("efa", logged(), False),
        ("efa", ONLY_A_VERSION, None),
        ("rdma", logged(), True),
        ("rdma", logged(nodes=1), False),
        ("rdma", logged(network="Socket"), False),
        ("rdma", ONLY_A_VERSION, None),
        ("roce", logged(), True),
        ("roce", logged(EFA, network="Libfabric", nics=()), False),
        ("infiniband", logged(), False),
        ("over-80-ranks", logged(nodes=10), False),
        ("over-80-ranks", logged(nodes=11), True),
        ("over-80-ranks", ONLY_A_VERSION, False),
        ("mixed-hosts", logged(), False),
        ("gpudirect-switched-off", setting("NCCL_NET_GDR_LEVEL", "LOC"), True),
        ("gpudirect-switched-off", setting("NCCL_NET_GDR_LEVEL", "SYS"), False),
        ("gpudirect-switched-off", setting("NCCL_NET_GDR_C2C", 0), True),
        ("gpudirect-switched-off", setting("NCCL_NET_GDR_C2C", 1), False),
        ("no-gpudirect", logged(), False),
        ("no-gpudirect", logged(suffix=""), True),
        ("peer-memory-elsewhere", logged(), False),
        ("peer-memory-elsewhere", logged(suffix=""), None),
        ("multi-node-nvlink", logged(), False),
        ("spcx-plugin", logged(network="SPCX"), True),
        ("spcx-plugin", logged(), False),
    ],
)
def test_what_a_log_shows(name, lines, holds):
    (host,) = logged_job(read_log(text_of(lines))).hosts
    assert CONDITIONS[name].in_log(host) is holds


def job(server, **env):
    return with_rank(server, "2.27.7", env)


ON_ONE_HOST = {"WORLD_SIZE": 8}
ENTRY = """
[[known_bad]]
id = "ours"
component = "nccl"
releases = "2.27"
when = ["{}"]
level = "alarm"
symptom = "jobs hang"
fixed = "2.28"
source = "ticket 4711"
"""


@pytest.mark.parametrize(
    ("name", "server", "holds"),
    [
        ("older-gpus-with-a-nic-each", job(nvidia_server(gpu_id=FIRST_ADA - 1)), True),
        ("older-gpus-with-a-nic-each", job(nvidia_server(gpu_id=FIRST_ADA)), False),
        ("older-gpus-with-a-nic-each", job(nvidia_server(1, gpu_id=A100)), False),
        ("multi-node-nvlink", job(nvidia_server(gpu_id=GB200)), True),
        ("multi-node-nvlink", job(nvidia_server(gpu_id=GH200)), False),
        ("several-nics-per-gpu", job(shared_switches((2,), gpus=2)), True),
        ("several-nics-per-gpu", job(shared_switches((1,), gpus=2)), False),
        ("several-nics-per-gpu", job(shared_switches((2,), gpus=1)), False),
        ("one-gpu-and-nic-per-switch", job(switchless_server()), False),
        ("gpudirect-switched-off", job(gpu_server(1), NCCL_NET_GDR_C2C=0), True),
        ("gpudirect-switched-off", job(gpu_server(1), NCCL_NET_GDR_C2C=0, **ON_ONE_HOST), False),
        ("no-gpudirect", job(gpu_server(1), NCCL_NET_GDR_LEVEL="LOC", **ON_ONE_HOST), False),
        ("peer-memory-elsewhere", job(gpu_server(1), **ON_ONE_HOST), False),
        ("fabric-manager-unlike-driver", job(gpu_server(1)), False),
    ],
)
def test_what_a_host_shows(name, server, holds):
    assert ("ours" in check(server, config=ENTRY.format(name)).subjects("known-bad-version")) == holds
