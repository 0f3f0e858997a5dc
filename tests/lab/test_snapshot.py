import json

import pytest

from tests.lab.guest import RAIL1, check_of, findings

NEED_ROOT = ("pcie-acs-redirect", "gpu-errors", "nccl-tcp-fallback-live")


def timeless(report):
    return report | {"time": None}


@pytest.mark.parametrize("user", [None, "plain"], ids=["root", "plain user"])
def test_a_snapshot_gives_the_same_report_outside(guest, hostcheck, user):
    guest.add_gpu()
    guest.configure('thresholds.boot_grace_seconds = 0\nnics.fabric = ["rxe*"]')
    guest.stage(f"ip link set {RAIL1.netdev} mtu 1500")
    guest.start_rank("tcp", "rdma", variables="NCCL_IB_GID_INDEX=0 API_TOKEN=hunter2")
    guest.run(f"hostcheck snapshot {user}.tar", user=user)
    guest.run(f"mv {user}.tar /mnt/")
    inside, snapshot = guest.report(user=user, cold=True), guest.share / f"{user}.tar"
    outside = json.loads(hostcheck("run", "--from", snapshot, "--format", "json").out)
    assert timeless(outside) == timeless(inside)
    assert findings(inside, "roce-mtu")
    assert bool(findings(inside, "roce-gid-invalid")) == (user is None)
    assert b"hunter2" not in snapshot.read_bytes() and b"rank.py" not in snapshot.read_bytes()
    for rule in NEED_ROOT:
        assert ("needs root" in check_of(inside, rule).get("reason", "")) == bool(user), rule
        assert check_of(inside, rule)["result"] == "skipped" or not user


def test_a_snapshot_of_a_container_gives_the_same_chain_outside(guest, hostcheck):
    pid = guest.start_rank(prefix="unshare --mount --net")
    guest.run(f"hostcheck snapshot --pid {pid} /mnt/container.tar")
    inside = guest.report(f"nccl --pid {pid}")
    outside = hostcheck("nccl", "--pid", pid, "--from", guest.share / "container.tar", "--format", "json")
    assert timeless(json.loads(outside.out)) == timeless(inside)
