import copy
import random

import pytest

from tests.builder import gpu_server
from tests.fleets import alarms, compare, rack, report_of, result
from tests.golden import assert_messages


@pytest.fixture(scope="module")
def cabled():
    """Compares hosts h0, h1 ... A host is a word with a letter for each NIC's switch; `-` is no LLDP."""
    templates = {rails: report_of(gpu_server(rails)) for rails in (2, 4, 8)}

    def run(hosts):
        reports = []
        for number, switches in enumerate(hosts.split()):
            reports.append(copy.deepcopy(templates[len(switches)]) | {"host": f"h{number}"})
            cables = zip(reports[-1]["inventory"]["cables"], switches, strict=True)
            reports[-1]["inventory"]["cables"] = [
                [*cable[:2], switch.strip("-") or None, None] for cable, switch in cables
            ]
        return compare(reports)

    return run


@pytest.mark.parametrize(
    ("hosts", "wrong"),
    [
        ("abcd abcd bacd", {"h2"}),
        ("abcd abcd abcd dcba", {"h3"}),
        ("abcd abcd abcd abcx", {"h3"}),
        ("abcd abcd abcd abbd", {"h3"}),
        ("abcd abcd abcd abcd bacd bacd", {"h4", "h5"}),
        ("abcd abcd abcd efgh efgh efhg", {"h5"}),
        ("abcd abcd abch efgh efgh efgd", {"h2", "h5"}),
        ("abcd abcd abcd abgh efgh efgh", {"h3"}),
        ("aabb aabb aabb abab", {"h3"}),
        ("ab ab ab ba", {"h3"}),
        ("abcd ab-d ---- a-cd -cbd", {"h4"}),
        ("abcdefgh bacdefgh abdcefgh abcdfegh abcdefgh", {"h1", "h2", "h3"}),
        ("abcdefgh abdcefgh", {"h0", "h1"}),
    ],
)
def test_stray_cables(hosts, wrong, cabled):
    assert {host for finding in cabled(hosts).findings for host in finding.subjects} == wrong


@pytest.mark.parametrize(
    ("hosts", "expected"),
    [
        ("abcd abcd efgh efgh", "pass"),
        ("abcd abcd abcd abcd abcd abcx abcx", "pass"),
        ("ab ab ab ac ac", "pass"),
        ("aaaa aaaa aaaa bbbb bbbb aaab", "not-applicable"),
        ("abcd bcda cdab dabc abcd", "not-applicable"),
        ("abab baba abab baba abab", "not-applicable"),
        ("ab ba ab ab ba", "not-applicable"),
        ("aaaa bbbb cccc", "skipped"),
        ("abcd abcd ab--", "skipped"),
        ("---- ---- ----", "skipped"),
    ],
)
def test_sound_or_unseen_networks(hosts, expected, cabled):
    outcome = cabled(hosts)
    assert (outcome.findings, result(outcome, "rail-miscabled")) == ((), expected)


@pytest.mark.parametrize("switches", ["ab", "abcd", "abcdefgh"])
def test_cables_that_run_anywhere(switches, cabled):
    draw = random.Random(1)
    for hosts in (4, 6, 8, 16) * 5:
        assert not cabled(" ".join("".join(draw.choices(switches, k=8)) for _ in range(hosts))).findings


def test_rails_keep_their_numbers_when_a_nic_is_lost_and_the_rest_renamed():
    servers = rack(4)
    servers[0].remove(servers[0].nics[0])
    for number, nic in enumerate(servers[0].nics):
        nic.name = f"mlx5_{number}"
    servers[0].nics[2].switch = "leaf-0"
    assert alarms(compare(servers))[1:] == ["gpu-01: mlx5_2 is on leaf-0 and should be on leaf-3"]


def test_the_messages(cabled):
    servers = rack(4)
    servers[3].nics[0].switch, servers[3].nics[1].switch = "leaf-1", "leaf-0"
    assert_messages(
        "rail-miscabled",
        a_swap=compare(servers),
        two_strays=cabled("abcd abcd abcd xbcy"),
        no_majority=cabled("abcdefgh abdcefgh"),
        no_lldp_and_no_neighbour=cabled("abcd ---- efgh"),
    )


@pytest.mark.parametrize(
    ("hosts", "expected"),
    [
        ("abcd abcd dcba", "fail"),
        ("abcd abcd abcd dcba cdab", "not-applicable"),
        ("abcd abcd bacd abdc", "fail"),
        ("ab ab ba", "not-applicable"),
    ],
)
def test_a_pod_is_cabled_by_rails_if_two_thirds_of_its_hosts_or_three_quarters_of_its_cables_are(
    hosts, expected, cabled
):
    assert result(cabled(hosts), "rail-miscabled") == expected


def test_rails_keep_their_numbers_under_another_bus_numbering():
    reports = list(map(report_of, rack(3)))
    cables = reports[0]["inventory"]["cables"]
    reports[0]["inventory"]["cables"] = [[f"0001{place[4:]}", *rest] for place, *rest in cables]
    assert result(compare(reports), "rail-miscabled") == "pass"


def test_a_nic_that_has_moved_to_another_slot_shifts_no_other_rail():
    reports = list(map(report_of, rack(4)))
    (_, *moved), *others = reports[0]["inventory"]["cables"]
    reports[0]["inventory"]["cables"] = [*others, ["0000:f0:00.0", *moved]]
    assert not alarms(compare(reports))
