import pytest

from tests.builder import gpu_server
from tests.fleets import alarms, compare, rack, report_of, result
from tests.golden import assert_messages
from tests.rules.servers import with_files


def on_rails(**changes):
    return lambda server: [setattr(nic, name, value) for nic in server.nics for name, value in changes.items()]


def in_file(path, text):
    return lambda server: server.files.update({path: text})


def in_conf(**settings):
    return lambda server: server.nccl_conf.update(settings)


def slow_slots(server):
    for gpu in server.gpus:
        gpu.port.max_link = gpu.port.link = gpu.pci.link = (16, 16)


def lose_a_socket(server):
    for part in (*server.gpus[2:], *server.nics[2:]):
        server.remove(part)


DRIFTS = {
    "kernel 5.15, the rest 6.8.0-60-generic": lambda server: setattr(server, "kernel", "5.15"),
    "BIOS 1.1, the rest 1.4": in_file("/sys/class/dmi/id/bios_version", "1.1"),
    "GPU driver 550.1, the rest 570.133.20": in_file("/sys/module/nvidia/version", "550.1"),
    "GPU VBIOS 96.00.74.00.0D, the rest 96.00.99.00.01": lambda server: setattr(
        server.gpus[2], "vbios", "96.00.74.00.0D"
    ),
    "NIC driver 24.10-1.1.4, the rest the kernel's own": in_file("/sys/module/mlx5_core/version", "24.10-1.1.4"),
    "NIC firmware 28.1, the rest 28.39.1002": on_rails(firmware="28.1"),
    "MTU 4200, the rest 9000": on_rails(mtu=4200),
    "MTU 1500, the rest 9000": lambda server: setattr(server.nics[2], "mtu", 1500),
    "link rate 200 Gb/s, the rest 400 Gb/s": on_rails(gbps=200),
    "PFC on priority 4, the rest priority 3": on_rails(pfc=(4,)),
    "QoS trust pcp, the rest dscp": on_rails(trust="pcp"),
    "ECN off, the rest on": on_rails(ecn=()),
    "global pause rx on, tx on, the rest rx off, tx off": on_rails(pause=True, pfc=()),
    "NCCL_IB_TC 104, the rest 106": in_conf(NCCL_IB_TC=104),
    "NCCL_IB_DISABLE 1, the rest not set": in_conf(NCCL_IB_DISABLE=1),
    "NCCL's bootstrap interface on a rail, the rest on a plain NIC": in_conf(NCCL_SOCKET_IFNAME="rail"),
    "memory in GiB 1984, the rest 2048": lambda server: setattr(server, "memory_gib", [1024, 960]),
    "GPU PCIe link Gen4 x16, the rest Gen5 x16": slow_slots,
    "GPU count 3, the rest 4": lambda server: server.remove(server.gpus[1]),
    "GPU count 0, the rest 4": lambda server: [server.remove(gpu) for gpu in server.gpus[:]],
    "fabric NIC count 3, the rest 4": lambda server: server.remove(server.nics[1]),
    "fabric NIC count 0, the rest 4": lambda server: [server.remove(nic) for nic in server.nics[:]],
    "active rail count 3, the rest 4": lambda server: setattr(server.nics[0], "state", "DOWN"),
}


@pytest.fixture(scope="module")
def others():
    return list(map(report_of, rack(3)))


@pytest.mark.parametrize("expected", DRIFTS)
def test_one_cause_gives_one_finding(expected, others):
    DRIFTS[expected](odd := gpu_server(4, "odd"))
    outcome = compare([*others, odd])
    assert alarms(outcome) == [f"odd: 1 of 4 has {expected}"]
    assert outcome.findings[0].subjects == ("odd",)


def rename(server):
    for number, nic in enumerate(server.nics):
        nic.name, nic.netdev, nic.address = f"roce{9 - number}", f"ens{number}", f"10.{number}.0.9/24"
    server.nccl_conf |= {"NCCL_IB_HCA": "=roce9,roce8,roce7,roce6", "NCCL_HOSTID": "odd", "NCCL_SOCKET_IFNAME": "eno"}


@pytest.mark.parametrize(
    "change",
    [
        rename,
        in_file("/sys/module/mlx5_core/version", "6.8.0-60-generic"),  # RHEL gives its drivers the kernel's release
        lambda server: setattr(server, "memory_gib", [1024, 1021]),
        lambda server: [setattr(each, "link", (2.5, 16)) for gpu in server.gpus for each in (gpu.pci, gpu.port)],
        lambda server: server.add_nic(server.root_port(), model=0x101D, state="DOWN", mtu=1500, firmware="22.1"),
    ],
)
def test_what_is_no_drift(change, others):
    change(odd := gpu_server(4, "odd"))
    outcome = compare([*others, odd])
    assert (outcome.findings, result(outcome, "fleet-drift")) == ((), "pass")


def test_an_unknown_fact_is_unchecked(others):
    odd = gpu_server(4, "odd", ecn=None)
    odd.files["/sys/class/dmi"] = None
    outcome = compare([*others, odd])
    assert (outcome.findings, result(outcome, "fleet-drift")) == ((), "skipped")
    assert {gap.subjects for check in outcome.checks for gap in check.unchecked} == {("odd",)}


def test_a_host_that_lost_half_its_devices_stays_with_its_kind(others):
    lose_a_socket(odd := gpu_server(4, "odd"))
    assert [line.split(" has ")[1] for line in alarms(compare([*others, odd]))] == [
        "GPU count 2, the rest 4",
        "fabric NIC count 2, the rest 4",
    ]


def test_each_kind_of_hardware_is_compared_with_itself(others):
    small, infiniband = rack(2, gpus=2, name="small", mtu=4200), rack(3, name="ib", link_layer="InfiniBand")
    for server in infiniband[:2]:
        server.kernel = "5.15"
    assert alarms(compare([*others, *small, *infiniband])) == [
        "ib-03: 1 of 3 has kernel 6.8.0-60-generic, the rest 5.15"
    ]


def test_the_only_host_of_a_kind_gets_a_note(others):
    outcome = compare([*others, gpu_server(2, "small")])
    assert [(each.severity, each.summary) for each in outcome.findings] == [
        ("info", "small: the only host of its kind")
    ]


def test_two_hosts_are_shown_without_taking_sides():
    one, other = rack(2)
    other.kernel = "5.15"
    (finding,) = compare([one, other]).findings
    assert finding.subjects == ("gpu-02", "gpu-01")
    assert finding.evidence[:2] == ("gpu-02: 5.15", "gpu-01: 6.8.0-60-generic")


def test_a_reference_outvotes_the_majority(others):
    good, foreign = gpu_server(4, "good", mtu=4200), gpu_server(4, "foreign")
    foreign.files["/sys/class/dmi/id/product_name"] = "Other 4U"
    assert alarms(compare([*others, foreign], reference=good)) == [
        "gpu-[01-03]: 3 of 3 have MTU 9000, the reference 4200",
        "foreign: their hardware differs from that of the reference, good",
    ]


@pytest.mark.parametrize(
    ("silence", "left"),
    [
        ('host = "a"', ["b", "b"]),
        ('subject = "b"', ["a", "a"]),
        ('subject = "mtu"', ["a, b"]),
        ('host = "a"\nsubject = "kernel"', ["b", "a, b"]),
        ("until = 2020-01-01", ["a, b", "a, b"]),
        ("until = 2099-01-01", []),
    ],
)
def test_a_silence_lifts_only_its_host_and_topic(silence, left, others):
    odd = [gpu_server(4, name, mtu=4200) for name in "ab"]
    for server in odd:
        server.kernel = "5.15"
    outcome = compare([*others, *odd], config=f'[[silence]]\nrule = "fleet-drift"\nreason = "known"\n{silence}')
    assert [finding.label for finding in outcome.findings] == left
    assert result(outcome, "fleet-drift") == ("fail" if left else "pass")


def test_the_config_sets_the_severity(others):
    assert compare([*others, gpu_server(4, "odd", mtu=4200)], config='[severity]\nfleet-drift = "critical"').status == 2


def test_a_kind_is_described_by_most_of_its_hosts():
    servers = rack(3)
    for server in servers[:2]:
        server.remove(server.gpus[0])
        server.files["/sys/class/dmi"] = None
    assert compare(servers).findings[0].evidence == (
        "compared 3 hosts of one kind: Example 8U, 3 x NVIDIA H100, 4 x Ethernet NIC",
    )


def reports_with(template, key, values):
    """Hosts h0, h1 ... that differ in one fact."""
    inventory = template["inventory"]
    return [
        template | {"host": f"h{number}", "inventory": inventory | {"facts": inventory["facts"] | {key: value}}}
        for number, value in enumerate(values)
    ]


@pytest.mark.parametrize(("usual", "odd", "count"), [(2000, 1970, 0), (2000, 1969, 1), (32, 31, 0), (32, 30, 1)])
def test_memory_may_differ_by_what_firmware_keeps_back(usual, odd, count, others):
    assert len(alarms(compare(reports_with(others[0], "memory_gib", map(str, [usual, usual, odd]))))) == count


def test_the_messages(others):
    odd = gpu_server(4, "odd")
    odd.nics[2].mtu, odd.kernel = 1500, "5.15"
    foreign = with_files(gpu_server(1, "good"), {"/sys/class/dmi/id/product_name": "Other 4U"})
    assert_messages(
        "fleet-drift",
        one_odd_host=compare([*others, odd]),
        no_majority=compare(reports_with(others[0], "bios", ["1.1", "1.2", "1.4"])),
        many_values=compare(reports_with(others[0], "bios", ["2.0", "2.0", *(f"1.{minor}" for minor in range(11))])),
        against_a_reference=compare(others, reference=gpu_server(4, "good", firmware="28.43.1014")),
        a_foreign_reference=compare(others, reference=foreign),
        the_only_one_of_its_kind=compare([*others, gpu_server(2, "small")]),
        a_fact_that_one_host_hides=compare(
            [*others, with_files(gpu_server(4, "odd"), {"/sys/class/dmi/id/bios_version": None})]
        ),
    )


def test_a_lone_foreign_host_is_not_told_to_name_a_reference_twice(others):
    foreign = with_files(gpu_server(1, "foreign"), {"/sys/class/dmi/id/product_name": "Other 4U"})
    assert [each.severity for each in compare([*others, foreign], reference=gpu_server(4, "good")).findings] == [
        "warning"
    ]
    assert not compare([foreign]).findings


def test_the_one_host_that_lacks_a_setting_is_named():
    servers = rack(4)
    for server in servers[1:]:
        server.nccl_conf["NCCL_IB_TIMEOUT"] = 22
    assert alarms(compare(servers)) == ["gpu-01: 1 of 4 has NCCL_IB_TIMEOUT not set, the rest 22"]
