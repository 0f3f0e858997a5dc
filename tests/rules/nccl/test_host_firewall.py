import gzip
import ipaddress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcheck.collectors.fact import Cause, Known
from hostcheck.collectors.nic.tools.nft import parse_listing
from hostcheck.rules.views.nccl.firewall import passage
from tests.builder import gpu_server
from tests.checking import check, check_job_view
from tests.golden import assert_messages
from tests.rules.results import severity
from tests.rules.servers import with_files, with_job, with_process
from tests.software_hosts import RULESETS, input_chain, other_block, with_ufw

RULE = "host-firewall"
LISTING = "/commands/nft_list_ruleset"
ENABLED = "/etc/systemd/system/multi-user.target.wants/{}.service"
RESULTS = {True: ("pass", "not-applicable"), False: ("fail",), None: ("skipped",)}


def server(files=None):
    built = gpu_server(1)
    built.nccl_conf["NCCL_SOCKET_IFNAME"] = "eno1"
    return with_files(built, files or {})


def firewalld(public='<service name="ssh"/>', *, runs=True, **zones):
    files = {"/etc/firewalld/firewalld.conf": "DefaultZone=public\n", ENABLED.format("firewalld"): ""}
    files["/usr/lib/firewalld/zones/public.xml"] = f"<zone>{public}</zone>"
    files["/usr/lib/firewalld/zones/trusted.xml"] = '<zone target="ACCEPT"/>'
    files["/usr/lib/firewalld/services/ssh.xml"] = '<service><port protocol="tcp" port="22"/></service>'
    files["/etc/firewalld/services/jobs.xml"] = '<service><port protocol="tcp" port="1024-65535"/></service>'
    files |= {f"/etc/firewalld/zones/{name}.xml": text for name, text in zones.items()}
    return with_process(server(files), 700, "firewalld") if runs else server(files)


def result(built, **options):
    return check(built, **options).results[RULE]


@pytest.mark.parametrize("name", RULESETS)
def test_a_ruleset_gives_the_same_as_a_listing_and_as_a_file(name):
    text, is_open = RULESETS[name]
    assert result(server({LISTING: text})) in RESULTS[is_open]
    as_file = {"/etc/nftables.conf": f"#!/usr/sbin/nft -f\nflush ruleset\n{text}", ENABLED.format("nftables"): ""}
    assert result(server(as_file)) in RESULTS[is_open]


@pytest.mark.parametrize(
    "rule",
    [
        "meta mark 0x00000001 accept",
        "ip saddr . tcp dport { 192.0.2.11 . 22 } accept",
        "iifname . ip saddr @pairs accept",
        "ip saddr @unseen accept",
        "ip saddr 192.0.2.11 accept",
        "limit rate 10/second accept",
        'xt match "set" accept',
        "meta l4proto tcp # match-set cluster src counter accept",
        "jump missing",
        "queue to 1",
        "meta mark vmap { 0x1 : accept }",
    ],
)
def test_what_is_not_understood_is_unchecked(rule):
    assert result(server({LISTING: input_chain(rule)})) == "skipped"


def test_a_doubt_that_changes_nothing_is_none():
    assert result(server({LISTING: input_chain("meta mark 0x1 drop")})) == "fail"
    assert result(server({LISTING: input_chain("meta mark 0x1 accept", policy="accept")})) == "pass"


def test_chains_that_go_round_end():
    assert result(server({LISTING: input_chain("jump a", "accept", more=other_block("chain a", "jump a"))})) != "fail"


WORDS = sorted({word for text, _ in RULESETS.values() for word in text.split()})


@given(st.lists(st.lists(st.sampled_from(WORDS), max_size=6).map(" ".join), max_size=3))
def test_no_rule_breaks_the_reader(rules):
    filters = Known(input_chain(*rules), "").map(parse_listing)
    assert filters.cause is not Cause.BUG
    for each in filters.assuming(()):
        answer = passage(each, "eno1", ipaddress.ip_interface("192.0.2.10/24"), range(32768, 61000))
        assert answer.is_open or answer.why


def test_a_masked_snapshot_is_judged_the_same_and_holds_no_comment_or_address(hostcheck, tmp_path):
    built = with_ufw(server({LISTING: RULESETS["the subnet"][0], "/proc/net/ip_tables_names": "filter"}))
    made = hostcheck("snapshot", "--from", built.write(tmp_path / "host"), "--mask", tmp_path / "masked.tar.gz")
    assert made.status == 0 and "masking changed" not in made.err
    stored = gzip.decompress((tmp_path / "masked.tar.gz").read_bytes())
    assert b"ip saddr" in stored and b"192.0.2." not in stored and b"a, b" not in stored
    assert "ufw drops" in hostcheck("run", "--from", tmp_path / "masked.tar.gz").out


def test_a_listing_that_is_cut_short_is_unchecked():
    assert result(server({LISTING: input_chain("accept")[:-16]})) == "skipped"


@pytest.mark.parametrize(("subnet", "is_open"), [("192.0.2.0/24", True), ("198.51.100.0/24", False)])
def test_a_file_with_includes_variables_and_commands(subnet, is_open):
    files = {
        "/etc/sysconfig/nftables.conf": f'define LAN = {{ {subnet} }} # ours\r\ninclude "nftables/*.nft"\r\n',
        "/etc/nftables/1.nft": "table inet f\ndelete table inet f\nadd table inet f\n"
        "add chain inet f in { type filter hook input priority 0 ; policy drop ; }\n",
        "/etc/nftables/2.nft": "add rule inet f in tcp dport ssh accept\n"
        "add rule inet f in ip saddr { $LAN, 10.0.0.1 } \\\n accept\n",
        ENABLED.format("nftables"): "",
    }
    assert result(server(files)) in RESULTS[is_open]


def test_a_file_that_no_service_loads_is_no_firewall():
    assert result(server({"/etc/nftables.conf": input_chain()})) == "not-applicable"


def test_the_kernels_ruleset_beats_the_files():
    files = {LISTING: "", "/etc/nftables.conf": input_chain(), ENABLED.format("nftables"): ""}
    assert result(with_ufw(server(files))) == "not-applicable"
    assert result(with_ufw(server(files | {"/proc/net/ip_tables_names": "filter\n"}))) == "fail"


def test_without_the_capability_the_files_count_and_else_it_is_unchecked():
    denied = {f"{LISTING}.err": "Operation not permitted (you must be root)", f"{LISTING}.status": "1"}
    assert "CAP_NET_ADMIN" in check(server(denied)).why_unchecked(RULE).pop()
    assert result(with_ufw(server(denied))) == "fail"


@pytest.mark.parametrize(
    ("rules", "is_open"),
    [
        ([], False),
        (["-i eno1 -j ACCEPT"], True),
        (["-i eno+ -j ACCEPT"], True),
        (["! -i eno1 -j ACCEPT"], False),
        (["-s 192.0.2.0/24 -m comment --comment 'the -j DROP hosts' -j ACCEPT"], True),
        (["-s 192.0.2.0/24 -p udp -j ACCEPT"], False),
        (["-s 192.0.2.0/24 -p tcp --dport 29500 -j ACCEPT"], False),
        (["-s 198.51.100.0/24 -j ACCEPT"], False),
        (["-d 192.0.2.10 -j ACCEPT"], True),
        (["-d 192.0.2.99 -j ACCEPT"], False),
        (["-p tcp -m multiport --dports 80,1024:65535 -j ACCEPT"], True),
        (["-p tcp -m multiport --dports 30000:60000 -j ACCEPT"], False),
        (["-i eno1 -j REJECT", "-s 192.0.2.0/24 -j ACCEPT"], False),
        (["-p tcp --dport 2222 -m recent --set -j ufw-user-limit"], False),
        (["-m set --match-set cluster src -j ACCEPT"], None),
        (["-s 192.0.2.8/30 -j ACCEPT"], None),
    ],
)
def test_ufw(rules, is_open):
    assert result(with_ufw(server(), *rules)) in RESULTS[is_open]


def test_ufw_that_is_off_or_admits_by_default():
    assert result(with_ufw(server(), enabled="no")) == "not-applicable"
    assert result(with_ufw(server(), policy="ACCEPT")) == "pass"


def test_rules_beside_ufws_own_count():
    before = {"/etc/ufw/before.rules": "*filter\n-A ufw-before-input -i eno1 -j ACCEPT\nCOMMIT\n"}
    assert result(with_ufw(server(before))) == "pass"
    own = other_block("chain ufw-before-input", 'xt match "conntrack" accept')
    for rules, expected in ((['iifname "eno1" accept'], "pass"), ([], "fail")):
        listing = input_chain(*rules, "jump ufw-before-input", more=own).replace("chain input", "chain INPUT")
        assert result(with_ufw(server({LISTING: listing}))) == expected


def test_the_kernels_own_range_of_ports_counts():
    narrow = server({"/proc/sys/net/ipv4/ip_local_port_range": "50000\t51000\n"})
    assert result(with_ufw(narrow, "-p tcp --dport 50000:51000 -j ACCEPT")) == "pass"


RICH = '<rule family="ipv4"><source address="{}"/>{}</rule>'


@pytest.mark.parametrize(
    ("zones", "is_open"),
    [
        ({}, False),
        ({"public": '<port protocol="tcp" port="1024-65535"/>'}, True),
        ({"public": '<port protocol="udp" port="1024-65535"/>'}, False),
        ({"public": '<service name="jobs"/>'}, True),
        ({"public": RICH.format("192.0.2.0/24", "<accept/>")}, True),
        ({"public": RICH.format("192.0.2.0/24", '<service name="ssh"/><accept/>')}, False),
        ({"public": '<service name="jobs"/>' + RICH.format("192.0.2.0/24", "<reject/>")}, False),
        ({"trusted": '<zone target="ACCEPT"><interface name="eno1"/></zone>'}, True),
        ({"trusted": '<zone target="ACCEPT"><interface name="docker0"/></zone>'}, False),
        ({"trusted": '<zone target="ACCEPT"><source address="192.0.2.0/24"/></zone>'}, True),
        ({"trusted": '<zone target="ACCEPT"><source ipset="cluster"/></zone>'}, None),
        ({"trusted": "<zone"}, None),
    ],
)
def test_firewalld(zones, is_open):
    assert result(firewalld(**zones)) in RESULTS[is_open]


def test_network_manager_may_choose_the_zone():
    profile = "/etc/NetworkManager/system-connections/lan.nmconnection"
    assert result(with_files(firewalld(), {profile: "interface-name=eno1\nzone=trusted\n"})) == "pass"


def test_a_firewalld_that_is_stopped_is_a_note_and_one_that_is_disabled_nothing():
    assert severity(check(firewalld(runs=False)), RULE) == "info"
    assert result(with_files(firewalld(runs=False), {ENABLED.format("firewalld"): None})) == "not-applicable"


def test_where_another_interface_is_admitted_a_job_may_still_choose_it():
    built = with_ufw(gpu_server(1), "-i rail0 -j ACCEPT")
    assert (severity(check(built), RULE), severity(check_job_view(built), RULE)) == ("info", "warning")
    assert result(built, env={"NCCL_SOCKET_IFNAME": "rail0"}) == "pass"
    assert result(with_ufw(gpu_server(1))) == "fail"


def test_it_is_not_judged_without_a_fabric_under_kubelet_or_in_a_job_that_has_connected():
    alone = with_ufw(server())
    alone.remove(alone.nics[0])
    assert result(alone) == "not-applicable"
    assert result(with_process(with_ufw(server()), 800, "kubelet")) == "skipped"
    assert check_job_view(with_job(with_ufw(server())), pid=5000).results[RULE] == "not-applicable"


def test_the_messages():
    assert_messages(
        RULE,
        ufw=check(with_ufw(server())),
        firewalld=check(firewalld()),
        firewalld_stopped=check(firewalld(runs=False)),
        nftables=check(server({LISTING: RULESETS["a final reject"][0]})),
        another_interface_is_admitted=check(with_ufw(server(), "-i rail0 -j ACCEPT")),
        not_understood=check(server({LISTING: input_chain("meta mark 0x1 accept")})),
    )
