"""The limits of the views, each with a case on either side."""

import ipaddress
from types import SimpleNamespace

import pytest

from hostcheck.collectors.nic.tools.nft import parse_listing
from hostcheck.rules.finding import Named, warning
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fabric.lossless import RocePorts
from hostcheck.rules.views.fabric.qos_steps import class_steps, correct_class, steps_to_match
from hostcheck.rules.views.fabric.suggestion import suggest
from hostcheck.rules.views.fleet.expectations import shortfalls
from hostcheck.rules.views.fleet.parts import Part, parts_at_fault
from hostcheck.rules.views.logs.sweep import ComparableRuns, islands, slow_hosts
from hostcheck.rules.views.nccl.firewall import passage
from hostcheck.rules.views.nccl.gpudirect import GpuDirects, level_of
from hostcheck.rules.views.nccl.setups import NcclSetups
from tests.builder import gpu_server
from tests.checking import check, check_job_view
from tests.nccl.servers import without_nvlink
from tests.rules.servers import changed, odd_rail, on_grace, switchless_server, with_nccl
from tests.software_hosts import input_chain, other_block

PORTS = range(30000, 31000)


def jumps(count):
    chains = [other_block(f"chain c{number}", f"jump c{number + 1}") for number in range(1, count)]
    return input_chain("jump c1", more="".join(chains) + other_block(f"chain c{count}", "accept"))


def barred(addresses, ports):
    """Rules that cut the peers and the ports into about twice as many pieces."""
    rules = [f"ip saddr 192.0.2.{21 + 2 * number} tcp dport 22 drop" for number in range(addresses)]
    rules += [f"tcp dport {30001 + 2 * number} accept" for number in range(ports)]
    return input_chain(*rules, policy="accept")


@pytest.mark.parametrize(
    ("address", "ruleset", "is_open"),
    [
        ("192.0.2.10/24", input_chain("tcp dport 30000-30009 drop", policy="accept"), True),
        ("192.0.2.10/24", input_chain("tcp dport 30000-30010 drop", policy="accept"), False),
        ("192.0.2.10/24", input_chain("tcp dport 30000-30009 meta mark 1 drop", policy="accept"), True),
        ("192.0.2.10/24", input_chain("tcp dport 30000-30010 meta mark 1 drop", policy="accept"), None),
        ("192.0.2.10/24", input_chain("ip saddr 192.0.2.128/25 accept"), None),
        ("192.0.2.10/24", input_chain("ip saddr 192.0.2.127-192.0.2.255 accept"), True),
        ("192.0.2.10/29", input_chain("ip saddr 192.0.2.0/24 accept"), True),
        ("192.0.2.10/30", input_chain("ip saddr 192.0.2.0/24 accept"), None),
        ("192.0.2.10/24", input_chain("iif 2 accept"), None),
        ("192.0.2.10/24", input_chain("tcp sport 30500 accept"), True),
        ("192.0.2.10/24", input_chain("tcp sport 53 accept"), False),
        ("192.0.2.10/24", jumps(32), True),
        ("192.0.2.10/24", jumps(33), None),
        ("192.0.2.10/24", barred(30, 32), True),
        ("192.0.2.10/24", barred(31, 32), None),
    ],
    ids=lambda value: str(value)[-60:].replace("\n", "").replace("\t", ""),
)
def test_what_a_firewall_lets_through(address, ruleset, is_open):
    (input_filter,) = parse_listing(ruleset)
    assert passage(input_filter, "eno1", ipaddress.ip_interface(address), PORTS).is_open is is_open


def gpudirect(server, **env):
    views = check_job_view(server, env=env).report.views
    return views[GpuDirects].of(views[NcclSetups].all[0])


def old_gpus(count, model):
    server = gpu_server(count)
    for gpu in server.gpus:
        gpu.pci.device = model
    return server


@pytest.mark.parametrize(
    ("server", "holds"),
    [
        (without_nvlink(old_gpus(2, 0x207F)), False),
        (without_nvlink(old_gpus(2, 0x2080)), True),
        (without_nvlink(old_gpus(1, 0x207F)), True),
        (old_gpus(2, 0x207F), True),
    ],
)
def test_gpudirect_is_off_only_for_several_gpus_before_ampere_without_nvlink(server, holds):
    assert gpudirect(server).for_every_gpu is holds


@pytest.mark.parametrize(("release", "crosses"), [("2.25.9", False), ("2.26.0", True)])
def test_gpudirect_can_cross_graces_cpu_from_nccl_2_26(release, crosses):
    assert gpudirect(with_nccl(on_grace(switchless_server()), release), NCCL_NET_GDR_C2C="1").crosses_c2c == crosses


def test_a_level_may_be_a_number_or_a_name():
    assert list(map(level_of, ["0", "3", "4", "9", "NVL", "PXN", "near"])) == [
        "LOC",
        "PHB",
        "SYS",
        "SYS",
        "LOC",
        "PXB",
        None,
    ]


def suggested(server, name, **env):
    return next(each for each in suggest(check_job_view(server, env=env).report.views) if each.name == name)


def test_only_grace_is_known_to_gain_from_gpudirect_across_its_cpu():
    usual, grace = (
        suggested(each, "NCCL_NET_GDR_LEVEL") for each in (switchless_server(), on_grace(switchless_server()))
    )
    assert usual.value == grace.value == "PHB" and usual.reason.startswith(f"{grace.reason};")


def roce_ports(server):
    return check(server).report.views[RocePorts]


@pytest.mark.parametrize(
    ("others", "written"),
    [({}, "-1"), ({"forced_class": 106}, "106"), ({"pfc": ()}, "106")],
    ids=["force none", "force one", "are lossy"],
)
def test_a_wrong_class_is_removed_only_if_the_protected_ports_force_none(others, written):
    ports = roce_ports(odd_rail(others, forced_class=160))
    assert [step.content for step in correct_class(ports.all[1], ports, 106)] == [written]


def test_priority_0_needs_no_class_and_a_forced_class_is_corrected_where_it_is_forced():
    (free,) = roce_ports(changed(gpu_server(1), nccl_conf={})).all
    (forced,) = roce_ports(gpu_server(1, forced_class=0)).all
    assert class_steps(free, 0) == []
    assert [step.writes for port in (free, forced) for step in class_steps(port, 3)] == ["line", "attribute"]


@pytest.mark.parametrize(
    ("model", "own", "words"),
    [
        ({"ecn": ()}, {"ecn": (3,)}, []),
        ({"ecn": None}, {"ecn": ()}, []),
        ({"pfc": ()}, {"pause": True}, ["ethtool"]),
        ({"pause": True}, {"pause": False}, []),
        ({"trust": "pcp"}, {"trust": "dscp"}, ["hands"]),
    ],
    ids=str,
)
def test_a_port_is_matched_to_another_only_where_that_is_safe(model, own, words):
    first, second, _ = roce_ports(odd_rail(model, **own)).all
    assert [step.argv[0] if step.argv else step.kind for step in steps_to_match(second, first)] == words


def alarm(rule, *subjects, label=""):
    return warning(Named(label, subjects), "fails", evidence=[], fix="")._replace(rule=rule)


@pytest.mark.parametrize(
    ("gpus", "gbps", "findings", "expected"),
    [
        ("8", 400, [], []),
        ("7", 399, [], ["device-missing", "rdma-rate-degraded"]),
        (None, 400, [], []),
        ("many", 400, [], []),
        ("00000007", 400, [], ["device-missing"]),
        ("000000007", 400, [], []),
        ("7", 399, [alarm("device-missing", "gpus"), alarm("rdma-port-down", "mlx5_0")], []),
        (
            "7",
            399,
            [alarm("device-missing", "mlx5_0"), alarm("gpu-errors", "gpus")],
            ["device-missing", "rdma-rate-degraded"],
        ),
    ],
)
def test_a_report_falls_short_only_where_its_host_has_not_said_so(gpus, gbps, findings, expected):
    report = SimpleNamespace(
        facts={"gpus": gpus, "nics": "0"}, findings=findings, rail_gbps={"mlx5_0:1": gbps}, parts=[]
    )
    found = list(shortfalls(report, Policy(expected_gpus=8, expected_gbps=400)))
    assert [each.rule for each in found] == expected
    assert all(each.severity == ("critical" if each.rule == "device-missing" else "warning") for each in found)


BDF, GONE = "0000:06:00.0", "0000:0c:00.0"
NIC = Part("mlx5_0", "nic", BDF, slot="4", uuid="5eff")


@pytest.mark.parametrize(
    ("subjects", "label", "parts"),
    [
        (["mlx5_0"], "mlx5_0", [f"mlx5_0, {BDF}, slot 4, id 5eff"]),
        (["mlx5_0", GONE], "a NIC", [f"mlx5_0, {GONE}"]),
        ([GONE], GONE, [GONE]),
        (["mlx5_9"], "a NIC", ["a NIC"]),
        (["mlx5_9"], "", []),
    ],
)
def test_a_part_that_is_gone_is_named_by_the_finding(subjects, label, parts):
    assert list(map(str, parts_at_fault(alarm("device-missing", *subjects, label=label), [NIC]))) == parts


def compared(fast, slow, rate=69.9):
    """Runs on pairs of hosts, such as "ab", of which the best get 100 GB/s."""
    rates = dict.fromkeys(fast.split(), 100) | dict.fromkeys(slow.split(), rate)
    return ComparableRuns(None, 0, {frozenset(pair): SimpleNamespace(bus_bandwidth=rates[pair]) for pair in rates}, 100)


def test_a_run_is_slow_below_seven_tenths_of_the_best():
    assert (len(compared("ab", "cd").slow), len(compared("ab", "cd", 70).slow)) == (1, 0)


@pytest.mark.parametrize(
    ("fast", "slow", "count"),
    [
        ("ab cd", "ac ad bc", 2),
        ("ab cd", "ac ad", 0),
        ("ab cd ef gh", "ac eg ae", 0),
        ("ab cd ef gh", "ac eg ae bh", 4),
        ("ab ac ad ae bc bd be cd xy", "ax bx cx ce", 2),
        ("ab ac ad ae bc bd be xy", "ax bx cx ce", 0),
    ],
)
def test_islands_take_enough_slow_runs_between_them_and_few_within(fast, slow, count):
    assert len(islands(compared(fast, slow))) == count


@pytest.mark.parametrize(("fast", "named"), [("bc ad", ["a"]), ("bc ad ae", [])])
def test_a_host_is_slow_only_in_most_of_its_runs(fast, named):
    assert slow_hosts(compared(fast, "ab ac")) == named
