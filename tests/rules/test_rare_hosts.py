"""Hosts and logs that take a branch which the usual ones never do."""

import io
import re
from types import SimpleNamespace

import pytest

from hostcheck.collectors.job_log.log import Log
from hostcheck.collectors.job_log.reader import read_into
from hostcheck.outputs.report.text import ceiling_of
from hostcheck.rules.finding import Named, info, warning
from hostcheck.rules.views.fleet.hosts import HardwareGroup, host_list
from hostcheck.rules.views.logs.separate_jobs import files_by_job
from hostcheck.rules.views.topology.best_gpus import faults_of, link_count
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.gpu_links import GpuLinks, LinkedGpu
from tests import nccl_logs
from tests.builder import gpu_server
from tests.checking import check, later
from tests.gpu_texts import KFD, MATRIX, NVLINKS, QUERY, address, kfd_files, nvlink_status, query_xml, topo_matrix
from tests.nccl_logs import NICS, crashed, rank_lines, text_of, torchrun_summary
from tests.rules.gpu.verdicts import MI300X, on_bus, outcome
from tests.rules.results import check_files, check_log, severity
from tests.rules.servers import amd_server, changed, desk_machine, with_files, with_job
from tests.software_hosts import in_container, input_chain


@pytest.mark.parametrize(
    ("model", "lacks"),
    [("NVIDIA GeForce RTX 4090", True), ("NVIDIA TITAN V", True), ("NVIDIA GB10", True), ("NVIDIA GB100", False)],
)
def test_a_gpu_without_gpudirect_is_known_by_its_name(model, lacks):
    (gpu,) = check_files({QUERY: query_xml({"product_name": model})}).report.views[Devices].gpus
    assert gpu.lacks_gpudirect == lacks


@pytest.mark.parametrize(("model", "is_half"), [(0x7408, True), (0x740C, True), (0x74A1, False)])
def test_only_an_mi250_shows_as_two_gpus(model, is_half):
    server = amd_server()
    server.gpus[0].pci.device = model
    assert check(server).report.views[Devices].gpus[0].is_half_a_package == is_half


@pytest.mark.parametrize(
    ("guid", "gbps", "is_one_port"),
    [("0000:5eff:fe00:0001", 200, True), ("0000:5eff:fe00:0001", 100, False), ("0000:0000:0000:0000", 200, False)],
)
def test_two_devices_are_one_port_if_they_share_an_adapter_and_one_link_is_too_slow(guid, gbps, is_one_port):
    server = desk_machine()
    for nic in server.nics:
        nic.gbps, server.files[f"{nic.pci.folder}/infiniband/{nic.name}/sys_image_guid"] = gbps, guid
    first, second = check(server).report.views[Devices].nics
    assert first.is_other_half_of(second) == is_one_port


@pytest.mark.parametrize(
    ("active", "groups", "is_switched", "joins"),
    [
        ([12, 12, 12, 12], [{0, 1}, {2, 3}], False, False),
        ([12, 12, 12, 12], [{0, 2}, {1, 3}], False, True),
        ([18, 18, 18, 18], [{0, 1}, {2, 3}], True, True),
        ([18, 18, 17, 18], [], False, False),
        ([18, 18, 0, 18], [{0, 2}], False, False),
    ],
)
def test_whether_links_join_the_first_gpu_and_the_third(active, groups, is_switched, joins):
    counted = tuple(LinkedGpu(number, number, count, "", False) for number, count in enumerate(active))
    assert GpuLinks("NVLink", counted, (), tuple(map(frozenset, groups)), is_switched).joins([0, 2]) == joins


@pytest.mark.parametrize(
    ("gpus", "links", "is_comparable"),
    [(4, lambda a, b: 2, True), (3, lambda a, b: 3, False), (2, lambda a, b: 3, True), (2, lambda a, b: 2, False)],
)
def test_a_matrix_is_compared_only_if_it_shows_a_whole_board_or_bridges(gpus, links, is_comparable):
    assert check_files({MATRIX: topo_matrix(gpus, links)}).report.views[GpuLinks].is_comparable == is_comparable


@pytest.mark.parametrize(
    ("model", "active", "count"), [("H100 80GB HBM3", 16, 1), ("H100 80GB HBM3", 18, 0), ("H100 PCIe", 12, 0)]
)
def test_one_gpus_inactive_links_are_a_fault_only_on_a_module(model, active, count):
    assert len(outcome({NVLINKS: nvlink_status([active], model, first=3)}).findings) == count


@pytest.mark.parametrize(("uptime", "expected"), [(9000, ["no-start"]), (20, [])])
def test_an_amd_gpu_without_a_kfd_node_has_failed_to_start_unless_the_host_is_booting(uptime, expected):
    server = amd_server()
    server.add_gpu(server.root_port(), vendor=0x1002, class_id=0x1200, driver="amdgpu")
    server.files |= kfd_files([0])
    path, bus = f"{KFD}/2/properties", int(server.gpus[0].pci.bdf[5:7], 16)
    server.files[path] = re.sub(r"location_id \d+", f"location_id {bus << 8}", server.files[path])
    findings = check(changed(server, uptime=uptime)).findings
    assert [each.kind for each in findings if each.rule == "gpu-errors"] == expected


def test_a_gpu_that_has_fallen_off_the_bus_needs_no_xid():
    log = f"[  500.000000] NVRM: GPU {address(0)}: GPU has fallen off the bus.\n"
    assert outcome({QUERY: query_xml({}), "/commands/dmesg": log, "/proc/uptime": "9000.0 1.0"}).status == 2


def test_a_partly_listed_amd_board_is_not_judged():
    assert not outcome(on_bus(MI300X, range(3)) | kfd_files([0, 1])).findings


@pytest.mark.parametrize(("uptime", "expected"), [(9000, "critical"), (20, None)])
def test_a_named_nic_may_still_be_on_its_way_during_a_boot(uptime, expected):
    result = check(changed(gpu_server(1), uptime=uptime), config='[nics]\nfabric = ["mlx5_0", "mlx5_1"]')
    assert severity(result, "device-missing") == expected


@pytest.mark.parametrize(("gbps", "expected"), [(320, "warning"), (319, None)])
def test_a_slot_must_carry_79_percent_of_its_ports_rate(gbps, expected):
    server = gpu_server(1, gbps=gbps)
    server.nics[0].pci.link = server.nics[0].port.max_link = (32, 8)
    assert severity(check(server), "pcie-link-degraded") == expected


def test_two_missing_nics_lower_the_ceiling_by_two_rails():
    found = ceiling_of(check(gpu_server(2), config="[expect]\nfabric_nics = 4").report)
    assert (*found[:2], len(found.set_by)) == (100, 200, 1)


def test_a_rail_that_has_fallen_off_the_bus_is_lost_to_the_ceiling():
    server = gpu_server(2)
    after = with_files(later(server), {f"{server.nics[1].pci.folder}/config": b"\xff" * 256})
    assert ceiling_of(check(after, since=server).report) == (50, 100, ["mlx5_1"])


def behind_a_firewall(server, **settings):
    server.nccl_conf |= {"NCCL_SOCKET_IFNAME": "eno1", **settings}
    return with_files(server, {"/commands/nft_list_ruleset": input_chain()})


def test_a_firewall_matters_only_to_a_host_with_a_fabric_and_an_interface_that_leaves_it():
    no_fabric = gpu_server(1)
    no_fabric.remove(no_fabric.nics[0])
    for server in (behind_a_firewall(no_fabric), behind_a_firewall(gpu_server(1), NCCL_SOCKET_IFNAME="lo")):
        assert check(server).results["host-firewall"] == "not-applicable"


def test_a_job_with_its_own_network_is_not_behind_the_hosts_firewall():
    server = in_container(with_job(behind_a_firewall(gpu_server(1))), own_network=True)
    assert "pid:5000" not in check(server).subjects("host-firewall")


@pytest.mark.parametrize(
    ("addresses", "family", "word"),
    [
        (["192.0.2.10/24", "2001:db8::10/64"], "AF_INET6", "ip6 saddr 2001:db8::/64"),
        (["2001:db8::10/64", "192.0.2.10/24"], "AF_INET", "ip saddr 192.0.2.0/24"),
        (["192.0.2.10/32"], "AF_INET", None),
    ],
)
def test_the_rule_to_add_admits_the_subnet_of_nccls_address(addresses, family, word):
    server = behind_a_firewall(gpu_server(1), NCCL_SOCKET_FAMILY=family)
    listed = f'[{{"name": "eno1", "addresses": {addresses}, "running": true}}]'.replace("'", '"')
    commands = check(with_files(server, {"/queries/addresses.json": listed})).finding("host-firewall").commands
    assert [word in command for command in commands] == ([True] if word else [])


def test_only_a_hosts_alarms_count_against_a_gpu():
    placed, subject = SimpleNamespace(ids=("GPU0",), nic=None), Named("", ("GPU0",))
    found = [
        make(subject, "", evidence=[], fix="", scope=scope)
        for make, scope in ((warning, "node"), (warning, "job"), (info, "node"))
    ]
    assert faults_of(placed, found) == found[:1]


@pytest.mark.parametrize(("link", "count"), [("NV12", 12), ("XGMI", 1), ("", 0)])
def test_a_link_with_no_count_is_one(link, count):
    devices = SimpleNamespace(vendor=SimpleNamespace(peer_links={(0, 1): link}))
    assert link_count(devices, SimpleNamespace(number=0), SimpleNamespace(number=1)) == count


def test_a_group_of_hardware_names_only_what_is_known():
    assert str(HardwareGroup([], {"product": "8U"})) == "8U"
    assert str(HardwareGroup([], {"gpus": "8"})) == "8 x GPU"


@pytest.mark.parametrize(("last", "is_cut"), [("z" * 118, False), ("z" * 119, True)])
def test_a_list_of_hosts_is_cut_after_240_characters(last, is_cut):
    listed = host_list(["a" * 120, last])
    assert listed.startswith("a" * 120) and (last not in listed) == is_cut


@pytest.mark.parametrize(
    ("line", "word"),
    [
        (nccl_logs.info("a", "NCCL_IB_HCA set by environment to ^mlx5_0"), "NCCL_IB_HCA"),
        (nccl_logs.warn("a", "NET/IB : Unable to open device mlx5_0"), "/dev/infiniband"),
    ],
)
def test_a_logs_own_reason_for_a_missing_rail_is_quoted(line, word):
    findings = check_log([line], rank_lines("a", nics=NICS[1:]), rank_lines("b")).findings
    (finding,) = (each for each in findings if each.rule == "nccl-hca-selection")
    assert word in finding.fix and "job.log:1:" in finding.evidence[-1]


def communicator(name, size, *ranks):
    identity = "comm 0x5{0}0 rank {0} nranks {1} cudaDev {0} nvmlDev {0} busId 1 commId 0x{2}"
    messages = {rank: f"ncclCommInitRankConfig {identity.format(rank, size, name)} - Init COMPLETE" for rank in ranks}
    return [nccl_logs.info("a", message, rank) for rank, message in messages.items()]


def log_of(files):
    log = Log()
    for name, lines in files.items():
        list(read_into(log, io.BytesIO(text_of(lines).encode()), name))
    return log


WHOLE, OTHER, PART = communicator("1f", 2, 0, 1), communicator("2f", 2, 0, 1), communicator("3f", 2, 0)


@pytest.mark.parametrize(
    ("files", "jobs"),
    [
        ({"a": WHOLE, "b": OTHER}, 2),
        ({"attempt_0/a": WHOLE, "attempt_1/b": OTHER}, 1),
        ({"a": WHOLE, "b": PART}, 2),
        ({"a": WHOLE, "b": crashed(0)}, 1),
        ({"a": WHOLE, "b": OTHER, "c": crashed(0)}, 3),
        ({"slurm-4711.out": PART, "slurm-4712.out": crashed(0)}, 2),
        ({"slurm-4711.out": PART, "b": communicator("4f", 2, 1)}, 1),
        ({"a": communicator("1f", 1, 0), "b": communicator("2f", 1, 0)}, 1),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, dict) else None,
)
def test_files_are_of_several_jobs_only_if_the_log_proves_it(files, jobs):
    assert len(files_by_job(log_of(files))) == jobs


BAD_SHARD = ["Traceback (most recent call last):", '  File "train.py", line 9, in <module>', "OSError: bad shard"]


@pytest.mark.parametrize(
    ("groups", "subjects"),
    [
        ([BAD_SHARD, torchrun_summary("a", {2: -6, 0: -15})], ("rank:2", "a")),
        ([BAD_SHARD, torchrun_summary("192.0.2.7", {2: 1, 3: 1})], ("192.0.2.7",)),
        ([BAD_SHARD, torchrun_summary("a.example", {2: 1, 3: 1})], ("a",)),
        ([[f"[default1]:{line}" for line in BAD_SHARD], torchrun_summary("b", {9: 1, 8: 1})], ("rank:9", "b")),
    ],
)
def test_an_error_with_no_rank_is_placed_by_the_summary(groups, subjects):
    assert [each.subjects for each in check_log(*groups).findings if each.is_alarm] == [subjects]
