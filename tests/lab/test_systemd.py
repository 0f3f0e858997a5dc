"""The installed units, under a real systemd."""

import json

import pytest

from tests.lab.guest import RAIL1, check_of, findings

STATE = "/var/lib/hostcheck"
TEXTFILE = "/var/lib/prometheus/node-exporter/hostcheck.prom"
# As a container runtime would start it, with a home that only its owner may enter.
JOB_FILES = "install -d -m 700 -o plain /home/plain/job; echo NCCL_IB_HCA=mlx5_9 >/home/plain/job/nccl.conf"
IN_A_CONTAINER = """unshare --net --mount sh -ec 'ip link set lo up; for each in 192.0.2.1 198.51.100.1; do
ip address add $each dev lo; done; exec setpriv --reuid plain --regid plain --init-groups "$@"' -"""
# Every fact but those that are about the reader itself or that move with time.
DUMP_FACTS = """
import json
from hostcheck.collectors.host import collect
from hostcheck.collectors.sources.live import LiveSource

def plain(value):
    if hasattr(value, "known"):
        return plain(value.value) if value.known else f"not known: {value.why}"
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if hasattr(value, "items"):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, (list, tuple, set, frozenset)):
        return [plain(each) for each in (value if isinstance(value, (list, tuple)) else sorted(value))]
    return plain(vars(value)) if hasattr(value, "__dict__") else str(value)

host = collect(LiveSource(120))
facts = plain(host)  # its sections, and its failures
del facts["own_process"]
facts["counters"] = [
    [kind, str(owner), name, fact.known]
    for kind in ("ports", "netdevs", "pcie")
    for owner, readings in getattr(host.counters, kind).items()
    for name, fact in readings.items()
]
print(json.dumps(facts))
"""


def install(guest, options=""):
    guest.defer("rm -rf /var/lib/prometheus; ! systemctl list-units --all --plain | grep ^hostcheck")
    guest.stage(
        f"install -d -o plain $(dirname {TEXTFILE}); hostcheck systemd install {options}",
        "rm -rf /run/systemd/system/hostcheck*.d; hostcheck systemd uninstall",
    )


def override(guest, unit, text):
    guest.write(f"/run/systemd/system/{unit}.d/test.conf", text)


@pytest.fixture
def settled_guest(guest):
    guest.configure("thresholds.boot_grace_seconds = 0")
    return guest


def test_the_timer_fires_and_sees_what_root_sees(settled_guest):
    guest = settled_guest
    guest.add_gpu()
    guest.stage("echo NCCL_SOCKET_IFNAME=nowhere >/root/.nccl.conf", "rm /root/.nccl.conf")
    guest.log("NVRM: Xid (PCI:0000:43:00): 92, pid=1, High single-bit ECC error rate")
    guest.stage(JOB_FILES, "rm -rf /home/plain/job")
    job = guest.start_rank("tcp", variables="NCCL_CONF_FILE=/home/plain/job/nccl.conf", prefix=IN_A_CONTAINER)
    override(guest, "hostcheck.timer", "[Timer]\nRandomizedDelaySec=1s\n")
    install(guest)
    guest.wait_for(f"[ -e {TEXTFILE} ]")
    guest.wait_for("systemctl show -P ActiveState hostcheck | grep -qv activating")
    assert guest.run("systemctl show -P Result hostcheck; systemctl stop hostcheck.timer").out == "success\n"
    timed = json.loads(guest.run(f"cat {STATE}/report.json").out)
    assert "\nhostcheck_status 2" in guest.run(f"cat {TEXTFILE}", user="plain").out
    assert findings(timed, "nccl-socket-interface")
    logged = guest.run("journalctl --sync; journalctl --unit hostcheck.service --output cat").out.splitlines()
    assert [line.split()[0] for line in logged] == ["appeared:"] * len(timed["findings"])

    guest.run(f"rm {STATE}/state.json")  # The timer's run had no baseline either.
    own = guest.report()
    assert check_of(timed, "pcie-acs-redirect")["result"] != "skipped"
    for part in ("status", "findings", "checks", "gpus", "nics", "nccl"):
        assert timed[part] == own[part]

    guest.write("/run/facts.py", DUMP_FACTS)
    guest.defer("rm /run/facts.py")
    dump = "/opt/hostcheck/bin/python /run/facts.py"
    override(
        guest, "hostcheck.service", f"[Service]\nExecStart=\nExecStart={dump}\nStandardOutput=file:{STATE}/facts\n"
    )
    confined = json.loads(guest.run(f"systemctl daemon-reload; systemctl start hostcheck; cat {STATE}/facts").out)
    free = json.loads(guest.run(dump).out)
    for section in confined.keys() | free.keys():
        assert confined[section] == free[section], section
    (rank,) = confined["processes"]["ranks"]
    assert "mlx5_9" in str(rank["environment"]["settings"])
    assert "198.51.100.1/32" in str(rank["environment"]["interfaces"])
    assert isinstance(confined["sockets"]["connections"][str(job)], list)  # and not why they are not known
    assert "92" in str(confined["xids"])
    assert confined["active_mtus"]


def test_serve_follows_a_port_going_down_and_both_units_heed_the_pause(settled_guest):
    guest = settled_guest

    def wait_for_metric(line):
        guest.wait_for(f"curl --silent 127.0.0.1:9817/metrics | grep -q '^{line}'")

    guest.add_gpu()
    guest.write("/etc/hostcheck/conf.d/rails.toml", '[nics]\nfabric = ["rxe*"]\n')
    override(guest, "hostcheck.timer", "[Timer]\nOnActiveSec=\nOnActiveSec=1h\nOnUnitInactiveSec=1h\n")
    install(guest, "--serve")
    wait_for_metric('hostcheck_rule_failed{rule="rdma-port-down"} 0')
    guest.stage(f"ip link set {RAIL1.netdev} down")
    wait_for_metric(f'hostcheck_finding{{rule="rdma-port-down".*subject="{RAIL1.name}"')

    guest.run("touch /etc/hostcheck/pause; systemctl reload hostcheck-serve; systemctl start hostcheck")
    assert "\nhostcheck_paused 1" in guest.run(f"[ ! -e {STATE}/report.json ]; cat {TEXTFILE}").out
    wait_for_metric("hostcheck_paused 1")
    assert guest.run("systemctl stop hostcheck-serve; systemctl show -P Result hostcheck-serve").out == "success\n"
    logged = guest.run("journalctl --sync; journalctl --unit hostcheck-serve --output cat").out
    assert f"appeared: critical rdma-port-down: {RAIL1.name}" in logged
    assert "reloaded the config" in logged
    assert "cannot follow" not in logged
