"""`probe --nccl` and `bisect` with the real NCCL."""

import json
import subprocess

from tests.builder import gpu_server
from tests.nccl.hosts import HOSTCHECK, alarms
from tests.nccl.login_node import Site, wait_until

BOTH = ("--hosts", "gpu-[01-02]")


def server(gpus=1):
    return gpu_server(gpus, link_layer="InfiniBand", address=None)


def test_one_host_is_healthy(cluster):
    (host,) = cluster.add(server(2), count=1)
    report = host.hostcheck("probe", "--nccl")
    run = report["probe"]["nccl"]
    assert (run["result"], run["transport"], len(run["ranks"]), alarms(report)) == ("ok", "none", 2, {})
    assert run["busbw"] > 0


def test_a_fallback_to_tcp_is_proven(cluster):
    cluster.add(server())
    report = cluster.hostcheck("probe", "--nccl", *BOTH, "--env", "NCCL_IB_DISABLE=1")
    assert (report["probe"]["nccl"]["result"], report["probe"]["nccl"]["transport"]) == ("ok", "socket")
    assert list(alarms(report)) == ["nccl-tcp-fallback-live"]


def test_a_batch_script_probes_its_allocation_under_the_real_slurm(stable_cluster, tmp_path_factory):
    stable_cluster.add(server(), has_verbs=False)
    site = Site(stable_cluster, tmp_path_factory.mktemp("site"))
    site.start_slurm()
    number = site.submit("hostcheck probe --nccl --format json; echo $? >status", tasks_per_host=1)
    wait_until(lambda: not site.run("squeue", "--noheader"))
    probe = json.loads((site.folder / f"job-{number}.out").read_text())["probe"]
    assert (probe["hosts"], probe["nccl"]["result"]) == (["gpu-01", "gpu-02"], "ok")
    assert (site.folder / "status").read_text() == "2\n"  # These hosts lack the verbs library, so NCCL used TCP.


def test_a_failure_is_one_finding_with_the_cause_from_the_log(stable_cluster):
    stable_cluster.add(server())
    report = stable_cluster.hostcheck("probe", "--nccl", *BOTH, "--env", "NCCL_SOCKET_IFNAME=eth9")
    assert (report["probe"]["nccl"]["result"], list(alarms(report))) == ("failed", ["nccl-init-failure"])


def test_hung_ranks_are_killed_at_the_deadline(stable_cluster):
    hosts = stable_cluster.add(server())
    hosts[1].sh(f"ip neighbour replace {hosts[0].address} lladdr 02:00:00:00:00:01 dev eno1")
    report = stable_cluster.hostcheck("probe", "--nccl", *BOTH, "--deadline", "30")
    assert report["probe"]["nccl"]["result"] == "hung" and "nccl-probe-failed" in alarms(report)
    for host in hosts:
        host.sh("! pgrep --full 'rank[.]py|probe [-]-agent'")


def test_gpus_that_a_job_uses_are_refused(stable_cluster):
    (host,) = stable_cluster.add(server(2), count=1)
    assert stable_cluster.start().reaches("done")
    done = subprocess.run(host.command(HOSTCHECK, "probe", "--nccl"), capture_output=True, text=True)
    assert done.returncode == 3 and "--force" in done.stderr


def test_bisect_finds_the_one_bad_variable_with_no_hint(stable_cluster, tmp_path):
    (host,) = stable_cluster.add(server(2), count=1)
    variables = {"NCCL_IB_TIMEOUT": 22, "NCCL_SOCKET_IFNAME": "eth9", "NCCL_BUFFSIZE": 1 << 20}
    report = host.hostcheck("bisect", "--logs", tmp_path / "logs", **variables)
    assert report["cure"] == {"set": {}, "unset": ["NCCL_SOCKET_IFNAME"], "without_hosts": [], "library": None}
    assert "interface" in report["first_error"] and not any(trial["warning"] for trial in report["trials"])


def test_bisect_does_not_warn_about_variables_that_arrived(cluster, tmp_path):
    (host,) = cluster.add(server(2), count=1, has_verbs=False)
    job = f"{HOSTCHECK} probe --nccl --nccl-log - --output /dev/null; false"
    report = host.hostcheck(
        "bisect", "--logs", tmp_path / "logs", "--max-runs", "5", "--format", "json", "--", "sh", "-c", job
    )
    assert {"NCCL_P2P_DISABLE", "NCCL_CUMEM_ENABLE"} <= {
        name for trial in report["trials"] for name in trial["change"]["set"]
    }
    assert [trial["warning"] for trial in report["trials"]] == [""] * 5
