"""Debian's UCX between two processes of the guest."""

from tests.lab.guest import RAIL0, check_of, findings

RULE = "transfer-tcp-fallback"
# With UCX's defaults, the datagrams that set up its connection time out on this Soft-RoCE.
ON_RDMA = f"UCX_TLS=rc UCX_NET_DEVICES={RAIL0.name}:1 UCX_UD_VERBS_ETH_DGID_CHECK=n"
ON_RDMA_OR_TCP = f"UCX_TLS=rc,tcp UCX_NET_DEVICES={RAIL0.name}:1,lo"
HIDE_DEVICES = "unshare --mount sh -c 'mount -t tmpfs none /dev/infiniband; exec \"$@\"' sh"


def start_transfer(guest, variables, prefix=""):
    """Start ucx_perftest's server, and a client that holds a GPU's node. Return the client's pid once data flows."""
    guest.add_gpu()
    guest.stage("[ -e /dev/nvidia0 ] || mknod -m 666 /dev/nvidia0 c 1 3", "rm -f /dev/nvidia0")
    perftest = f"{prefix} env {variables} stdbuf -oL ucx_perftest -p 13400"
    log = guest.run("mktemp").out.strip()
    guest.start(f"exec {perftest}")
    guest.wait_for("ss -ltn | grep :13400")
    pid = guest.start(f"exec {perftest} 127.0.0.1 -t tag_bw -s 4096 -w 1 -n 1000000000 9</dev/nvidia0", log)
    guest.wait_for(f"grep -qE '^(\\[thread 0\\])? +[0-9]+ ' {log} || [ ! -e /proc/{pid} ]")
    assert guest.run(f"kill -STOP {pid}", check=False).status == 0, guest.run(f"cat {log}").out
    return pid


def libraries(report):
    return [(each["library"], each["transport"]) for job in report["jobs"] for each in job["libraries"]]


def test_ucx_on_soft_roce_is_quiet(guest):
    packets = f"cat /sys/class/infiniband/{RAIL0.name}/ports/1/hw_counters/sent_pkts"
    before = int(guest.run(packets).out)
    pid = start_transfer(guest, ON_RDMA)
    assert int(guest.run(packets).out) > before
    report = guest.report()
    assert libraries(report) == [("ucx", "rdma")] and check_of(report, RULE)["result"] == "pass"
    (followed,) = guest.report(f"nccl --pid {pid}")["libraries"]
    assert followed["devices"] == [RAIL0.name]


def test_ucx_without_its_devices_is_an_alarm(guest):
    pid = start_transfer(guest, ON_RDMA_OR_TCP, HIDE_DEVICES)
    assert "uverbs" not in guest.run(f"ls -l /proc/{pid}/fd").out
    (finding,) = findings(guest.report(), RULE)
    assert finding["severity"] == "warning" and "UCX will use TCP" in finding["summary"]
    assert "/dev/infiniband" in finding["fix"]
