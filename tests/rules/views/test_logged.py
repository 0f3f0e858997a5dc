import json

import pytest

from tests.nccl_logs import NICS, info, rank_lines, text_of, warn

SOCKETS = "NET/Socket : Using [0]eno1:192.0.2.10<0>"
PORTS = "NET/IB : Using [0]mlx5_0:1/RoCE [RO]"
LINK = "Channel 00/0 : 0[0] -> 8[0] [receive] via NET/IB/0"
RING = "Connected all rings, use ring PXN 0 GDR {}"
NO_GDR, GDR = (f"NET/IB : GPU Direct RDMA {state} for HCA 0 'mlx5_0'" for state in ("Disabled", "Enabled"))


def nodes(count, nvlink=0):
    return f"comm 0x55d0 rank 0 nRanks 16 nNodes {count} localRanks 8 localRank 0 MNNVL {nvlink}"


@pytest.fixture
def read(hostcheck, tmp_path):
    def report(*groups):
        (path := tmp_path / "job.log").write_text(text_of(*groups))
        return json.loads(hostcheck("nccl", "--log", path, "--format", "json").out)

    return report


@pytest.mark.parametrize(
    ("messages", "field", "expected"),
    [
        (["Using network Socket", LINK], "transport", "rdma"),
        ([LINK, LINK.replace("/IB/", "/Socket/")], "transport", "mixed"),
        (["Using network FastSocket"], "transport", "socket"),
        ([PORTS, SOCKETS], "transport", "rdma"),
        ([SOCKETS], "transport", "unknown"),
        (["NET/IB : No device found."], "transport", "unknown"),
        (["NET/IB : No device found.", SOCKETS], "transport", "socket"),
        (["NCCL_IB_DISABLE set by environment to 1.", SOCKETS], "transport", "socket"),
        (["NET/OFI Selected provider is efa"], "transport", "rdma"),
        ([PORTS, "Using network Socket"], "devices", []),
        (["Using network IB"], "devices", None),
        ([nodes(2)], "spans_hosts", True),
        ([nodes(1), LINK], "spans_hosts", False),
        ([nodes(1, nvlink=1), LINK], "spans_hosts", True),
        ([LINK], "spans_hosts", True),
        ([PORTS], "spans_hosts", None),
        ([PORTS, nodes(2), RING.format(1)], "gpudirect", True),
        ([PORTS, nodes(2), RING.format(0)], "gpudirect", False),
        ([PORTS, nodes(1), RING.format(1)], "gpudirect", None),
        (["Using network gIB", nodes(2), RING.format(1)], "gpudirect", None),
        ([PORTS, NO_GDR], "gpudirect", False),
        ([PORTS, NO_GDR, GDR], "gpudirect", None),
    ],
)
def test_an_excerpt_shows_no_more_than_it_says(read, messages, field, expected):
    assert read([info("gpu-01", message) for message in messages])["hosts"][0][field] == expected


@pytest.mark.parametrize("message", ["Call to ibv_reg_mr failed with error 12", "NET/IB : Got completion with error 4"])
def test_a_failure_of_verbs_shows_that_rdma_was_chosen(read, message):
    assert read([warn("gpu-01", message)])["nccl"]["transport"] == "rdma"


def test_one_host_without_gpudirect_decides_for_the_job(read):
    assert read(rank_lines("gpu-01"), rank_lines("gpu-02", suffix=""))["nccl"]["gpudirect"] is False


@pytest.mark.parametrize(
    ("worse", "field"),
    [({"network": "Socket"}, "transport"), ({"suffix": ""}, "gpudirect"), ({"nics": NICS[:7]}, "devices")],
)
def test_of_two_hosts_the_worse_off_differs_and_of_three_the_odd_one(read, worse, field):
    lines = [*rank_lines("gpu-01", **worse), *rank_lines("gpu-02")]
    assert [(each["field"], each["hosts"]) for each in read(lines)["differences"]] == [(field, ["gpu-01"])]
    assert [each["hosts"] for each in read(lines, rank_lines("gpu-03", **worse))["differences"]] == [["gpu-02"]]


def test_what_one_rank_prints_holds_for_all_unless_they_disagree(read):
    lines = [info("gpu-01", "NCCL version 2.27.7+cuda12.9"), info("gpu-02", "Using network IB")]
    assert read(lines)["hosts"][1]["library"] == "NCCL 2.27.7"
    assert read(lines, [info("gpu-03", "NCCL version 2.21.5+cuda12.4")])["hosts"][1]["library"] is None


def test_lines_without_a_host_stand_for_one_only_where_no_other_shows_a_network(read):
    bare = ["NCCL INFO Using network Socket"]
    assert [host["name"] for host in read(bare, rank_lines("gpu-01"))["hosts"]] == ["gpu-01"]
    assert [host["name"] for host in read(bare, [info("gpu-01", nodes(2))])["hosts"]] == ["gpu-01", None]
    assert read(bare)["host"].endswith("job.log")


def test_a_helper_that_stays_on_its_host_adds_no_nic(read):
    rank = [info("gpu-01", message) for message in (PORTS, nodes(2), LINK)]
    helper = [info("gpu-01", message, gpu=1) for message in (PORTS.replace("mlx5_0", "mlx5_9"), nodes(1))]
    assert read(rank, helper)["hosts"][0]["devices"] == ["mlx5_0"]
