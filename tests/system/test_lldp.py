"""A real lldpd is the switch, at the far end of a veth pair between two network namespaces made for the test.

The host's RDMA device is a built sysfs, whose one rail is that veth. Nothing here touches this machine's network.
"""

import contextlib
import json
import os
import subprocess
import sys
import time

import pytest

from tests.builder import gpu_server

LEAF = {
    "nic": "mlx5_0",
    "netdev": "rail0",
    "switch": "leaf-7 port swp12",
    "pfc": [3],
    "willing": False,
    "roce_priority": 3,
    "frame_bytes": 1518,
}
SETTINGS = """
configure system hostname leaf-7
configure lldp portidsubtype ifname
configure lldp tx-interval 1
configure lldp tx-hold 4
configure lldp custom-tlv add oui 00,80,c2 subtype 11 oui-info 08,08
configure lldp custom-tlv add oui 00,80,c2 subtype 12 oui-info 00,63,12,b7
configure lldp custom-tlv add oui 00,12,0f subtype 4 oui-info 05,ee
"""


def eventually(holds):
    end = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < end
        time.sleep(0.2)


class Namespace:
    """With a /run of its own, where lldpd puts its socket."""

    def __init__(self, stack):
        self._stack = stack
        script = "mount -t tmpfs none /run; echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6; echo; read _"
        argv = ["unshare", "--net", "--mount", "sh", "-c", script]
        holder = stack.enter_context(subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert holder.stdout.readline()
        self.pid = holder.pid
        self._enter = ["nsenter", f"--target={self.pid}", "--net", "--mount"]

    def run(self, *argv, check=True):
        return subprocess.run([*self._enter, *map(str, argv)], capture_output=True, text=True, check=check, timeout=60)

    def start(self, *argv):
        child = self._stack.enter_context(subprocess.Popen([*self._enter, *map(str, argv)], stderr=subprocess.DEVNULL))
        self._stack.callback(child.terminate)
        return child


class Link:
    def __init__(self, stack, folder):
        self.host, self.switch, self.folder = Namespace(stack), Namespace(stack), folder
        self.host.run("ip", "link", "add", "name", "rail0", "type", "veth", "peer", "swp12", "netns", self.switch.pid)
        for namespace, name in ((self.host, "lo"), (self.host, "rail0"), (self.switch, "swp12")):
            namespace.run("ip", "link", "set", name, "up")
        gpu_server(1).write(folder / "server")
        self.switch.start("lldpd", "-d", "-O", "/dev/null")
        eventually(lambda: self.switch.run("lldpctl", check=False).returncode == 0)
        for setting in SETTINGS.strip().splitlines():
            self.switch.run("lldpcli", *setting.split())

    def on_host(self, *argv):
        script = 'mount --bind "$0" /sys && exec "$@"'
        return "unshare", "--mount", "sh", "-c", script, self.folder / "server/sys", *argv

    def hostcheck(self, *arguments, before=()):
        return self.host.run(*self.on_host(*before, sys.executable, "-m", "hostcheck", *arguments), check=False)

    def report(self, *arguments):
        return json.loads(self.hostcheck(*arguments, "--format", "json").stdout)

    def packets_sent(self):
        return json.loads(self.host.run("ip", "-s", "-j", "link", "show", "rail0").stdout)[0]["stats64"]["tx"][
            "packets"
        ]


@pytest.fixture
def link(tmp_path, monkeypatch):
    assert os.geteuid() == 0
    monkeypatch.setenv("HOSTCHECK_STATE_DIR", str(tmp_path / "state"))
    with contextlib.ExitStack() as stack:
        yield Link(stack, tmp_path)


def findings(report):
    return [each for each in report["findings"] if each["rule"] == "roce-mtu"]


def test_lldpd_and_our_listener_hear_the_same(link, monkeypatch):
    assert link.report("qos")["switches"][0]["switch"] is None
    by_listener = link.report("qos", "--lldp", 3)
    assert link.packets_sent() == 0
    monkeypatch.setenv("HOSTCHECK_STATE_DIR", str(link.folder / "other"))
    link.host.start("lldpd", "-d", "-r", "-O", "/dev/null")
    eventually(lambda: "leaf-7" in link.host.run("lldpctl", check=False).stdout)
    by_lldpd = link.report("qos")
    assert by_listener["switches"] == by_lldpd["switches"] == [LEAF]
    assert findings(by_listener) == findings(by_lldpd) != []


def test_the_timer_keeps_what_it_heard_for_other_runs_and_for_a_masked_snapshot(link):
    link.switch.run("lldpcli", "configure", "lldp", "tx-hold", 60)
    assert link.hostcheck("systemd", "check", "--lldp", 3).returncode == 0
    assert "leaf-7 port swp12" in (link.folder / "state/report.json").read_text()
    assert link.report("run")["inventory"]["cables"][0][2:] == ["leaf-7", "swp12"]
    assert "masking changed" not in link.hostcheck("snapshot", link.folder / "masked.tar", "--mask").stderr
    assert b"leaf-7" not in (link.folder / "masked.tar").read_bytes()
    assert link.report("qos", "--from", link.folder / "masked.tar")["switches"][0]["pfc"] == [3]


def test_serve_listens_unasked_and_forgets_a_switch_after_its_time_to_live(link):
    def served():
        script = "import urllib.request as web; print(web.build_opener(web.ProxyHandler({})).open(%r).read().decode())"
        return link.host.run(sys.executable, "-c", script % "http://127.0.0.1:9817/metrics", check=False).stdout

    link.host.start(*link.on_host(sys.executable, "-m", "hostcheck", "serve", "--interval", 0.3))
    eventually(lambda: 'hostcheck_switch_frame_bytes{netdev="rail0",nic="mlx5_0",port="1"} 1518' in served())
    link.switch.run("ip", "link", "set", "swp12", "down")  # so that it cannot say goodbye
    eventually(lambda: "hostcheck_status" in (text := served()) and "hostcheck_switch_frame_bytes" not in text)
    assert link.packets_sent() == 0


def test_what_each_capability_is_for(link):
    def margin_gaps(ran):
        (check,) = (each for each in json.loads(ran.stdout)["checks"] if each["rule"] == "rdma-link-marginal")
        return json.dumps(check)

    arguments = ("run", "--lldp", 1, "--format", "json")
    confined = link.hostcheck(*arguments, before=("setpriv", "--bounding-set=-net_raw,-net_admin"))
    assert "cannot listen for LLDP: that takes root, or CAP_NET_RAW" in confined.stderr
    assert "needs root" in margin_gaps(confined)
    # The kernel checks a question before it finds that a veth has no module.
    assert '"not-applicable"' in margin_gaps(link.hostcheck(*arguments))
