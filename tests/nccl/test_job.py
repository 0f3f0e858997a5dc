"""`hostcheck job` names the planted rank in real jobs, over the real sshd and under the real Slurm."""

import os
import signal
import sys
from pathlib import Path

import pytest

from tests.builder import gpu_server
from tests.nccl.hosts import RANK_PROGRAM, alarms
from tests.nccl.login_node import Site, wait_until
from tests.nccl.staging import write_program

TRAINING = Path(__file__).with_name("training.py")
# PyTorch crashes on the staged CPUs, so it is shown the real ones.
TORCHRUN = """#!/bin/sh
export GLOO_SOCKET_IFNAME=eno1 OMP_NUM_THREADS=1
exec unshare --mount sh -ec 'umount --lazy /sys /proc/cpuinfo; exec "$@"' - {} -m torch.distributed.run \\
    --nnodes=2 --nproc-per-node=2 --node-rank="$SLURM_NODEID" --master-addr=gpu-01 {}
"""


def site_of(cluster, tmp_path_factory):
    cluster.add(gpu_server(2, link_layer="InfiniBand", address=None), has_verbs=False)
    return Site(cluster, tmp_path_factory.mktemp("site"))


@pytest.fixture
def nccl_site(newest_cluster, tmp_path_factory):
    return site_of(newest_cluster, tmp_path_factory)


@pytest.fixture
def torch_site(stable_cluster, tmp_path_factory):
    if "TORCH_PYTHON" not in os.environ:
        pytest.skip("TORCH_PYTHON must name a Python that has PyTorch")
    return site_of(stable_cluster, tmp_path_factory)


def torchrun(site, fault, rank):
    """Return a script that starts the launcher of the node whose number is in SLURM_NODEID."""
    script = site.folder / "torchrun"
    write_program(script, TORCHRUN.format(os.environ["TORCH_PYTHON"], f"{TRAINING} {site.folder} {fault} {rank}"))
    return script


def wait_for_training(site):
    def has_begun():
        output = "".join(path.read_text() for path in (site.folder / "log", *site.folder.glob("*.out")))
        assert "Traceback" not in output, output
        return len(list(site.folder.glob("began-*"))) == 4

    wait_until(has_begun)


def blamed(report, rule):
    """Return the job's state, and the host and the ranks of the rule's one cause."""
    (cause,) = [each for each in report["causes"] if each["rule"] == rule]
    return report["job"]["state"], cause["host"], [name for name in cause["subjects"] if name.startswith("rank:")]


def test_a_torchrun_straggler_over_ssh(torch_site):
    torch_site.start_sshd()
    script = torchrun(torch_site, "lag", 2)
    for node, host in enumerate(torch_site.cluster.hosts):
        torch_site.start(host, script, SLURM_NODEID=node, **host.variables)
    wait_for_training(torch_site)
    report = torch_site.job("--hosts", "gpu-[01-03]")
    assert blamed(report, "job-straggler") == ("running", "gpu-02", ["rank:2"])
    assert "load_batch" in report["job"]["summary"]
    assert [host["name"] for host in report["hosts"] if not host["answered"]] == ["gpu-03"]


def test_a_torchrun_job_under_slurm_while_it_hangs_and_after_it_has_failed(torch_site):
    torch_site.start_sshd()
    torch_site.start_slurm()
    number = torch_site.submit(f"srun {torchrun(torch_site, 'hang', 3)}", tasks_per_host=1)
    wait_for_training(torch_site)
    report = torch_site.job("--sample", "4")
    assert blamed(report, "job-stalled") == ("stalled", "gpu-02", ["rank:3"])
    assert [rank["host"] for rank in report["ranks"]] == ["gpu-01", "gpu-01", "gpu-02", "gpu-02"]
    assert "Accepted publickey" not in (torch_site.folder / "log").read_text()

    (torch_site.folder / "give-up").touch()
    wait_until(lambda: not torch_site.run("squeue", "--noheader"))
    report = torch_site.job(number)
    assert (report["job"]["state"], report["job"]["ending"]) == ("ended", "FAILED")
    assert "rank:3" in alarms(report)["job-failed"]["subjects"]
    assert "shard-0042.tar" in report["job"]["summary"]
    assert all(host["answered"] for host in report["hosts"])


def test_an_nccl_job_over_ssh_while_it_runs_and_with_a_stopped_rank(nccl_site):
    nccl_site.start_sshd()
    job = nccl_site.cluster.start("--count", "100000", "--mib", "1", "--pause", "0.2")
    assert job.reaches("joined"), job.log()
    report = nccl_site.job("--hosts", "gpu-[01-02]", "--sample", "4")
    assert report["job"]["state"] == "running"
    assert "job-stalled" not in alarms(report)
    job.signal(1, signal.SIGSTOP)
    report = nccl_site.job("--hosts", "gpu-[01-02]", "--sample", "4")
    assert blamed(report, "job-stalled") == ("stalled", "gpu-01", ["rank:1"])


def test_an_nccl_rank_that_skips_a_collective_under_slurm(nccl_site):
    nccl_site.start_slurm()
    place = "RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID WORLD_SIZE=4 LOCAL_WORLD_SIZE=2"
    rank = f"{place} ID_FILE=$PWD/id {sys.executable} -S {RANK_PROGRAM} --count $((SLURM_PROCID == 2 ? 3 : 4))"
    number = nccl_site.submit(f"srun sh -c '{rank}'", tasks_per_host=2)
    output = nccl_site.folder / f"job-{number}.out"
    wait_until(lambda: output.exists() and '"step": "done"' in output.read_text())
    report = nccl_site.job(number, "--sample", "4")
    assert blamed(report, "job-stalled") == ("stalled", "gpu-02", ["rank:2"])
    assert "fewer collectives" in report["job"]["summary"]
