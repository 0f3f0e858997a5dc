import pytest

from tests.builder import gpu_server
from tests.checking import check, check_job_view
from tests.golden import assert_messages
from tests.rules.servers import ipv6_server, odd_rail, port_folder, with_nccl

RULE = "roce-gid-invalid"


@pytest.mark.parametrize(("index", "kind"), [(1, "link-local"), (2, "RoCE v1"), (5, "empty"), (200, "empty")])
def test_a_pinned_gid_must_be_routable_roce_v2(server, index, kind):
    assert check(server, env={"NCCL_IB_GID_INDEX": str(index)}).finding("roce-gid-invalid").what.endswith(kind)


def test_an_old_nccl_needs_its_gid_pinned(server):
    with_nccl(server, "2.18.1")
    assert not check(server).alarms
    assert "NCCL_IB_GID_INDEX=3" in check_job_view(server).finding("roce-gid-invalid").fix


@pytest.mark.parametrize(("version", "alarms"), [("2.21.4", {RULE}), ("2.21.5", set())])
def test_nccl_finds_the_gid_from_2_21_5(version, alarms):
    assert check_job_view(with_nccl(gpu_server(1), version)).alarms & {RULE} == alarms


def test_a_rail_that_the_list_leaves_out_needs_no_gid():
    assert RULE not in check(odd_rail(address=None), env={"NCCL_IB_HCA": "^mlx5_1"}).alarms


def test_a_gid_of_unknown_type_is_unchecked():
    server = gpu_server(1)
    server.files[f"{port_folder(server.nics[0])}/gid_attrs/types"] = None
    assert check(server).results[RULE] == "skipped"


def self_assigned_first():
    """mlx5_1 also has a proper address, later in its table."""
    server = odd_rail(address="169.254.7.7/16")
    port = port_folder(server.nics[1])
    server.files |= {
        f"{port}/gids/4": "0000:0000:0000:0000:0000:ffff:c612:010a",
        f"{port}/gid_attrs/types/4": "RoCE v2",
    }
    return server


def test_a_self_assigned_address_is_no_good_gid_unless_every_rail_has_one():
    assert "mlx5_1" in check(odd_rail(address="169.254.7.7/16")).subjects(RULE)
    assert RULE not in check(odd_rail(address="169.254.7.7/16"), env={"NCCL_IB_HCA": "^mlx5_1"}).alarms
    assert check(gpu_server(2, address="169.254.7.7/16")).results[RULE] == "pass"
    assert not check(self_assigned_first(), env={"NCCL_IB_ADDR_RANGE": "198.18.0.0/16"}).subjects(RULE)


def test_the_messages():
    assert_messages(
        RULE,
        no_address=check(odd_rail(address=None)),
        pinned_to_the_first=check(with_nccl(gpu_server(1), "2.21.5"), env={"NCCL_IB_GID_INDEX": "0"}),
        pinned_to_an_empty_one=check(gpu_server(1), env={"NCCL_IB_GID_INDEX": "5"}),
        an_old_nccl=check_job_view(with_nccl(gpu_server(1), "2.18.1")),
        self_assigned=check(odd_rail(address="169.254.7.7/16")),
        self_assigned_first=check_job_view(self_assigned_first()),
        only_ipv6=check_job_view(ipv6_server()),
        roce_v1_asked_for=check(gpu_server(1), env={"NCCL_IB_ROCE_VERSION_NUM": "1"}),
    )


def test_a_container_without_the_rails_interface_is_told_how_to_get_an_address():
    server = gpu_server(1)
    nic = server.nics[0]
    server.files |= {"/sys/class/net/rail0": None, f"{nic.pci.folder}/net": None}
    server.files |= {f"{port_folder(nic)}/gids/{index}": bytes(16).hex(":", 2) for index in range(4)}
    assert check_job_view(server).finding(RULE).advice.startswith("Give it the host's network")
