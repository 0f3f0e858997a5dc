import pytest

from tests.builder import gpu_server
from tests.checking import check
from tests.rules.servers import port_folder, with_files


def with_two_ports(first, second):
    server = gpu_server(1, link_layer="InfiniBand", state=first)
    other, folder = gpu_server(1, link_layer="InfiniBand", state=second), port_folder(server.nics[0])
    copied = {path: text for path, text in other.tree().files.items() if path.startswith(folder)}
    return with_files(server, {path.replace("/ports/1/", "/ports/2/"): text for path, text in copied.items()})


@pytest.mark.parametrize(
    ("first", "second", "down"),
    [("ACTIVE", "DOWN", []), ("DOWN", "ACTIVE", []), ("ACTIVE", "INIT", ["mlx5_0:2"]), ("DOWN", "DOWN", ["mlx5_0:1"])],
)
def test_a_cards_uncabled_second_port_is_no_rail(first, second, down):
    result = check(with_two_ports(first, second), config='[nics]\nfabric = ["mlx5_0"]')
    assert [finding.label for finding in result.findings if finding.rule == "rdma-port-down"] == down


@pytest.mark.parametrize(("mtu", "rdma"), [(2144, 2048), (2143, 1024), (1120, 1024), (1119, 512), (607, 256)])
def test_the_rdma_mtu_is_the_largest_that_fits_with_its_headers(mtu, rdma):
    assert f"MTU is {rdma}," in check(gpu_server(1, mtu=mtu)).finding("roce-mtu").what


def test_iwarp_is_no_roce():
    server = gpu_server(1, mtu=1500)
    server.files[f"{server.nics[0].pci.folder}/infiniband/mlx5_0/node_type"] = "4: RNIC"
    assert {check(server).results[rule] for rule in ("roce-mtu", "pfc-disabled")} == {"not-applicable"}


@pytest.mark.parametrize("name", ["state", "link_layer"])
def test_a_port_that_may_be_an_active_roce_rail_is_unchecked(name):
    server = gpu_server(2)
    result = check(with_files(server, {f"{port_folder(server.nics[1])}/{name}": None}))
    assert (result.alarms, result.results["roce-mtu"], result.results["pfc-disabled"]) == (set(), "skipped", "skipped")


@pytest.mark.parametrize(("nics", "down"), [(2, []), (3, ["mlx5_0:2"])])
def test_a_second_port_is_a_rail_only_where_most_equal_nics_use_theirs(nics, down):
    server, active = gpu_server(nics, link_layer="InfiniBand"), gpu_server(nics, link_layer="InfiniBand")
    active.nics[0].state = "DOWN"
    ports = {path: text for path, text in active.tree().files.items() if "/ports/1/" in path}
    result = check(with_files(server, {path.replace("/ports/1/", "/ports/2/"): text for path, text in ports.items()}))
    assert [finding.label for finding in result.findings if finding.rule == "rdma-port-down"] == down
