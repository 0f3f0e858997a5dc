"""Firewalls and routes on a real kernel, between two network namespaces that the tests make. Needs root and nft."""

import json
import os
import shlex
import subprocess
import sys
from contextlib import contextmanager

import pytest

from hostcheck.collectors.nic.tools.ip_route import parse_routes
from tests.builder import gpu_server
from tests.checking import check
from tests.software_hosts import RULESETS

RULE = "host-firewall"
PORTS = (32768, 41000, 50500, 60999)  # from all over the kernel's range
LISTENS = f"""
import socket, sys
listeners = [socket.create_server(("192.0.2.10", port), backlog=999) for port in {PORTS}]
print(flush=True)
sys.stdin.read()
"""
CONNECTS = f"""
import socket
for port in {PORTS}:
    socket.create_connection(("192.0.2.10", port), timeout=0.5)
"""
READS_LIVE = """
import ipaddress, json
from hostcheck.collectors.fact import Known
from hostcheck.collectors.nic.firewall.reading import read_firewall
from hostcheck.collectors.sources.live import LiveSource
from hostcheck.rules.views.nccl.firewall import passage
firewall, address = read_firewall(LiveSource(), Known(False, "")), ipaddress.ip_interface("192.0.2.10/24")
filters = (each for fact in firewall.filters for each in fact.value if each.tool == "nftables")
print(json.dumps([passage(each, "eno1", address, firewall.ports.value).is_open for each in filters]))
"""


class Network:
    """A new network namespace, which lasts as long as the process that holds it."""

    def __init__(self, holder):
        holder.stdout.readline()
        assert os.readlink(f"/proc/{holder.pid}/ns/net") != os.readlink("/proc/self/ns/net")
        self.pid, self.inside = holder.pid, ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]

    def run(self, *argv, check=True, **options):
        return subprocess.run([*self.inside, *argv], check=check, capture_output=True, text=True, **options)

    def ip(self, *commands):
        self.run("ip", "-batch", "-", input="\n".join(commands) + "\n")

    def load(self, ruleset):
        self.run("nft", "--file", "-", input=f"flush ruleset\n{ruleset}")


def started(*argv):
    return subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


@contextmanager
def network():
    with started("unshare", "--net", "sh", "-c", "echo; read _") as holder:
        yield Network(holder)


@pytest.fixture(scope="module")
def hosts():
    with network() as host, network() as peer:
        host.ip(f"link add eno1 type veth peer eth0 netns {peer.pid}", "addr add 192.0.2.10/24 dev eno1")
        host.ip("link set eno1 up", "link set lo up")
        peer.ip("addr add 192.0.2.11/24 dev eth0", "link set eth0 up")
        with started(*host.inside, sys.executable, "-c", LISTENS) as listener:
            listener.stdout.readline()
            yield host, peer


def judged(host):
    """A built server, with the namespace's ruleset as nft lists it."""
    server = gpu_server(1)
    server.nccl_conf["NCCL_SOCKET_IFNAME"] = "eno1"
    server.files["/commands/nft_list_ruleset"] = host.run("nft", "list", "ruleset").stdout
    return check(server)


def connects(peer):
    return peer.run(sys.executable, "-I", "-S", "-c", CONNECTS, check=False).returncode == 0


@pytest.mark.parametrize("name", RULESETS)
def test_the_kernel_agrees_and_the_fix_ends_it(name, hosts):
    (host, peer), (ruleset, is_open) = hosts, RULESETS[name]
    host.load(ruleset)
    result = judged(host)
    assert (connects(peer), RULE not in result.alarms, result.why_unchecked(RULE)) == (is_open, is_open, set())
    if not is_open:
        for command in result.finding(RULE).commands:
            host.run(*shlex.split(command))
        assert connects(peer) and judged(host).results[RULE] == "pass"


@pytest.mark.parametrize("name", ["only ssh", "a named set"])
def test_the_live_reader_lists_the_ruleset(name, hosts):
    (host, _), (ruleset, is_open) = hosts, RULESETS[name]
    host.load(ruleset)
    assert json.loads(host.run(sys.executable, "-c", READS_LIVE).stdout) == [is_open]


def test_routes_come_from_every_table_and_every_next_hop():
    asks = "import json; from hostcheck.collectors.nic.queries.routes import ask; print(json.dumps(ask()))"
    with network() as host:
        host.ip(
            *("link add rail0 index 30 type veth peer rail1 index 31", "link set rail0 up", "link set rail1 up"),
            *("addr add 198.18.0.10/24 dev rail0", "addr add 198.18.1.10/24 dev rail1"),
            "route add default via 198.18.0.1 table 1000",
            "route add 198.19.0.0/16 nexthop via 198.18.0.1 nexthop via 198.18.1.1",
            "route add 2001:db8::/32 dev rail1",
            "route add blackhole 203.0.113.0/24",
        )
        routes = json.loads(host.run(sys.executable, "-c", asks).stdout)
        printed = host.run("ip", "route", "show", "table", "all").stdout
    expected = {
        "rail0": {"0.0.0.0/0", "198.18.0.0/24", "198.19.0.0/16"},
        "rail1": {"198.18.1.0/24", "198.19.0.0/16", "2001:db8::/32"},
    }
    for index, (name, destinations) in enumerate(expected.items(), 30):
        assert {each for at, each in routes if at == index} - {"fe80::/64"} == destinations
        assert set(parse_routes(printed)[name]) - {"fe80::/64"} == destinations
