"""The hooks under a real slurmctld and slurmd, in namespaces of their own that have only loopback. Needs root."""

import os
import subprocess
import time

import pytest

from tests.scheduled import DEPLOY, PORT_DOWN, Node

DAEMONS = """
hostname localhost
ip link set lo up
ip address add 192.0.2.1/32 dev lo  # Slurm resolves no name on a host that has only 127.0.0.1
munged --foreground --force --socket=$PWD/munge --key-file=$PWD/key --pid-file=$PWD/munge.pid --seed-file=$PWD/seed &
until [ -S munge ]; do sleep 0.1; done
slurmctld -D &
slurmd -D -N gpu-01 &
touch ready
wait
"""
CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
AuthInfo=socket={0}/munge
StateSaveLocation={0}
SlurmdSpoolDir={0}
SlurmctldPidFile={0}/slurmctld.pid
SlurmdPidFile={0}/slurmd.pid
ProctrackType=proctrack/pgid
MailProg=/bin/true
Prolog={0}/prolog
SlurmdTimeout=0
SchedulerParameters=nohold_on_prolog_fail
NodeName=gpu-01 NodeAddr=127.0.0.1
NodeName=gpu-[02-20] NodeAddr=127.0.0.1 Port=[7002-7020]
PartitionName=one Nodes=gpu-01 Default=YES
PartitionName=two Nodes=gpu-[01-20]
"""


class Cluster:
    def __init__(self, folder, pid):
        self.folder, self._pid = folder, pid

    def run(self, *argv):
        enter = ["nsenter", f"--target={self._pid}", "--net", "--uts"]
        variables = {"PATH": os.environ["PATH"], "SLURM_CONF": f"{self.folder}/slurm.conf", "SLURMD_NODENAME": "gpu-01"}
        return subprocess.run([*enter, *argv], cwd=self.folder, env=variables, capture_output=True, text=True).stdout

    def wait_for(self, expected, argv=("sinfo", "-hN", "-p", "one", "-o", "%T|%E")):
        end = time.monotonic() + 60
        while (said := self.run(*argv).strip()) != expected and time.monotonic() < end:
            time.sleep(0.3)
        assert said == expected, (self.folder / "log").read_text()


@pytest.fixture
def node(hostcheck, tmp_path, monkeypatch):
    return Node(hostcheck, tmp_path, monkeypatch)


@pytest.fixture
def cluster(node, tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "slurm.conf").write_text(CONFIG.format(folder))
    (folder / "key").write_bytes(os.urandom(64))
    (node.config / "slurm.env").write_text(f"DRAIN=yes\nSLURM_CONF={folder}/slurm.conf\n")
    variables = " ".join(f"{name}={value}" for name, value in node.variables.items())
    for name in ("health", "prolog"):
        (folder / name).write_text(f"#!/bin/sh\n{variables} exec {DEPLOY}/slurm/hostcheck-{name}\n")
        (folder / name).chmod(0o755)
    jail = ["unshare", "--net", "--uts", "--pid", "--kill-child", "--mount-proc"]
    with (folder / "log").open("w") as log:
        environment = os.environ | {"SLURM_CONF": f"{folder}/slurm.conf"}
        daemons = subprocess.Popen([*jail, "sh", "-ec", DAEMONS], cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        end = time.monotonic() + 60
        while not (folder / "ready").exists():
            assert daemons.poll() is None and time.monotonic() < end, (folder / "log").read_text()
            time.sleep(0.1)
        yield Cluster(folder, daemons.pid)
    finally:
        daemons.kill()
        daemons.wait()


def test_a_fault_drains_the_node_and_its_job_runs_after_the_repair(node, cluster):
    drained, job = (
        f"drained|hostcheck: {PORT_DOWN} [needs devices=4 rdma-port-down]",
        ("squeue", "-h", "-t", "all", "-o", "%T"),
    )
    cluster.wait_for("idle|none")
    node.tick("down")
    cluster.run("./health")
    cluster.wait_for(drained)
    cluster.run("scontrol", "update", "NodeName=gpu-01", "State=UNDRAIN")
    cluster.wait_for("idle|none")

    number = cluster.run("sbatch", "--parsable", "--wrap", "touch ran").strip()
    cluster.wait_for(drained)
    cluster.wait_for("PENDING", job)
    assert not (cluster.folder / "ran").exists()

    node.tick("unreadable")
    cluster.run("./health")
    cluster.wait_for(drained)
    node.tick("warning")
    cluster.run("./health")
    cluster.run("scontrol", "update", f"JobId={number}", "StartTime=now")
    cluster.wait_for("COMPLETED", job)
    cluster.wait_for("idle|none")
    assert (cluster.folder / "ran").exists()


def test_the_circuit_breaker_holds_when_every_node_fails_at_once(node, cluster):
    """Only gpu-01 has a slurmd. The hook is run here under each node's name, on one shared verdict."""

    def drained():
        return cluster.run("sinfo", "-hN", "-p", "two", "-o", "%E").count("hostcheck: ")

    everywhere = "for n in $(seq -w 1 20); do SLURMD_NODENAME=gpu-$n ./health {} done; wait"
    cluster.wait_for("idle|none")
    cluster.run("scontrol", "update", "NodeName=gpu-20", "State=DRAIN", "Reason=fan swap")
    node.tick("down")
    cluster.run("sh", "-c", everywhere.format("&"))
    assert drained() <= 5
    cluster.run("sh", "-c", everywhere.format(";"))
    assert drained() == 5
    node.tick("healthy")
    cluster.run("sh", "-c", everywhere.format(";"))
    assert drained() == 0 and "fan swap" in cluster.run("sinfo", "-hR")
