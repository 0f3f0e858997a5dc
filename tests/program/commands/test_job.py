"""`hostcheck job` behind stand-ins for ssh, Slurm and kubectl, which replay the hosts' answers."""

import json
import os

import pytest

from hostcheck.commands import job_sources
from hostcheck.probe.protocol import MARK
from hostcheck.rules.views.sampled.samples import HostSample
from tests.builder import gpu_server
from tests.fleets import write_reports
from tests.nccl_logs import crashed, text_of, waiting
from tests.rules.servers import with_job
from tests.sampled_jobs import ALL_REDUCE, LOADING, at, document_of, launcher, samples_of

HUNG = samples_of(at(ALL_REDUCE), {6: at(LOADING)})
REPLAY = """for word; do
    answer="{0}/${{word#--nodelist=}}.answer"
    [ -f "$answer" ] && {{ echo Welcome; exec cat "$answer"; }}
    [ "$word" = gpu-09 ] && exec sleep 60
done
echo "No route to host" >&2; exit 255"""
SCONTROL = """JobId=4711 JobName=train JobState=RUNNING
   JobState={} Reason=None
   StartTime=2026-03-01T02:00:00 EndTime=2026-03-01T03:00:00 Deadline=N/A
   ReqNodeList=(null) ExcNodeList=(null)
   NodeList=gpu-[01-02]
   StdOut={}
"""


class Site:
    def __init__(self, folder, hostcheck):
        self.folder, self._hostcheck = folder, hostcheck
        for name in ("ssh", "srun", "kubectl"):
            self.program(name, REPLAY.format(folder))
        for name in ("scontrol", "sacct", "squeue"):
            self.program(name, "echo 'Invalid job id specified' >&2; exit 1")

    def program(self, name, script):
        (self.folder / name).write_text(f'#!/bin/sh\necho "{name} $*" >>{self.folder}/calls\n{script}\n')
        (self.folder / name).chmod(0o755)

    def prints(self, name, text):
        self.program(name, f"cat <<'END'\n{text}\nEND")

    def answer(self, samples, **more):
        for host, sample in samples.items():
            document = document_of(host, sample) | more.get(host.replace("-", "_"), {})
            (self.folder / f"{host}.answer").write_text(f"{MARK}{json.dumps(document)}\n")

    def calls(self, name):
        return [line for line in (self.folder / "calls").read_text().splitlines() if line.startswith(name)]

    def job(self, *arguments):
        ran = self._hostcheck("job", *arguments, "--format", "json")
        assert ran.out, ran.err
        return json.loads(ran.out) | {"exit": ran.status}


@pytest.fixture
def site(tmp_path, monkeypatch, hostcheck):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return Site(tmp_path, hostcheck)


def causes(report):
    return [(cause["rule"], cause["host"]) for cause in report["causes"]]


def test_hosts_that_fail_or_hang_are_named_and_the_saved_report_gives_the_same(site, monkeypatch):
    monkeypatch.setattr(job_sources, "_SECONDS_FOR_THE_LAST", 0.5)
    site.answer(HUNG | {"gpu-04": HostSample(10)}, gpu_04={"sample": {"seconds": "ten"}})
    report = site.job("4711", "--hosts", "gpu-[01-04,09]")
    assert (report["exit"], report["job"]["state"], causes(report)) == (1, "stalled", [("job-stalled", "gpu-02")])
    silent = {host["name"]: host["why"] for host in report["hosts"] if not host["answered"]}
    assert silent["gpu-03"] == "No route to host"
    assert "damaged" in silent["gpu-04"] and "did not answer" in silent["gpu-09"]

    (site.folder / "saved.json").write_text(json.dumps(report), encoding="utf-16")
    assert site.job("--from", site.folder / "saved.json") == report


def test_slurm_gives_the_hosts_and_reaches_them(site):
    site.answer(HUNG)
    site.prints("scontrol", SCONTROL.format("RUNNING", "/dev/null"))
    assert causes(site.job("4711")) == [("job-stalled", "gpu-02")]
    assert (len(site.calls("srun --jobid=4711 --overlap")), site.calls("ssh")) == (2, [])


def test_ssh_is_tried_if_slurm_refuses_every_step(site):
    site.answer(HUNG)
    site.prints("scontrol", SCONTROL.format("RUNNING", "/dev/null"))
    site.program("srun", "echo 'srun: error: Step limit reached for this job' >&2; exit 1")
    assert causes(site.job("4711")) == [("job-stalled", "gpu-02")]


def remember_a_flap(site, start):
    episode = {"id": "x", "rule": "rdma-link-flapping", "severity": "critical", "scope": "node", "subjects": ["mlx5_1"]}
    episode |= {"summary": "mlx5_1: went down 3 times", "evidence": [], "peak": 3, "count": 1, "jobs": []}
    episode |= {"start": start, "end": start + 100}
    site.answer(dict.fromkeys(HUNG, HostSample(0)), gpu_01={"episodes": []}, gpu_02={"episodes": [episode]})


def test_a_job_that_slurm_has_forgotten_is_looked_for_in_the_history(site):
    remember_a_flap(site, 1_772_000_000)
    report = site.job("4711", "--hosts", "gpu-[01-02]")
    assert (report["job"]["state"], causes(report)) == ("ended", [("rdma-link-flapping", "gpu-02")])
    assert site.calls("ssh")[-1].count("--period=0,inf --only=slurm:4711") == 1


@pytest.mark.parametrize("program", ["scontrol", "sacct"])
def test_an_ended_job_is_judged_by_its_output_and_its_hosts_history(site, program):
    (site.folder / "train-4711.out").write_text(text_of(waiting(range(8))))
    row = f"4711|FAILED|gpu-[01-02]|2026-03-01T02:00:00|2026-03-01T03:00:00|ml|{site.folder}|train|%x-%j.out|"
    site.prints(program, row if program == "sacct" else SCONTROL.format("FAILED", site.folder / "train-4711.out"))
    end = job_sources.slurm.find_job("4711").end
    remember_a_flap(site, end - 300)
    report = site.job("4711")
    assert (report["job"]["state"], causes(report)) == ("ended", [("rdma-link-flapping", "gpu-02")])
    assert "nccl-job-hung" in {finding["rule"] for finding in report["findings"]}
    assert all(f"--period={end - 3600:.0f}," in call for call in site.calls("ssh"))


def pod(name, node, phase="Running", owner="bert", **spec):
    metadata = {"name": name, "namespace": "ml", "ownerReferences": [{"name": owner}]}
    spec |= {"nodeName": node, "containers": [{"name": "main"}]}
    return {"metadata": metadata, "spec": spec, "status": {"phase": phase}}


@pytest.mark.parametrize("has_chart", [True, False])
@pytest.mark.parametrize("name", ["ml/bert", "pytorchjob/bert", "pod:ml/bert-1"])
def test_kubernetes_gives_the_pods_of_one_workload(site, name, has_chart):
    pods = [pod("bert-0", "n1"), pod("bert-1", "n2"), pod("bert-2", None, "Pending"), pod("gpt-0", "n3", owner="gpt")]
    agents = [pod(f"agent-{number}", f"n{number + 1}", hostPID=True) for number in range(3)] * has_chart
    lists = [f"echo '{json.dumps({'items': items})}'" for items in (agents, pods)]
    cases = f"*--all-namespaces*) {lists[0]};; get*) {lists[1]};; *) {REPLAY.format(site.folder)};;"
    site.program("kubectl", f'case "$*" in {cases} esac')
    for number in range(2):
        job = f"pod:ml/bert-{number}" if has_chart else "pid:1"
        site.answer({f"{'agent' if has_chart else 'bert'}-{number}": launcher(number, job=job, slurm_id=None)})
    report = site.job(name)
    assert [host["name"] for host in report["hosts"]] == ["n1", "n2"]
    assert causes(report) == [("job-rendezvous-stuck", "bert-2")]


def test_a_workload_that_has_failed_is_judged_by_its_pods_logs(site):
    (site.folder / "log").write_text(text_of(crashed(3)))
    pods = json.dumps({"items": [pod("bert-0", "n1", "Failed")]})
    site.program("kubectl", f"case $1 in logs) cat {site.folder}/log;; *) echo '{pods}';; esac")
    report = site.job("ml/bert")
    assert (report["job"]["state"], report["causes"][0]["rule"]) == ("ended", "job-failed")


def test_reports_of_run_give_the_jobs_hosts_and_never_a_pass(site):
    servers = [with_job(gpu_server(2), env={"SLURM_JOB_ID": number}) for number in (4711, 4712)]
    servers[1].hostname = "gpu-02"
    (folder := site.folder / "reports").mkdir()
    write_reports(servers, folder)
    report = site.job("4712", "--from", folder)
    assert (report["job"]["state"], report["coverage"]) == ("unknown", "partial")
    assert [(rank["rank"], rank["host"]) for rank in report["ranks"]] == [(0, "gpu-02"), (1, "gpu-02")]
    assert site.job("4713", "--from", folder)["exit"] == 3


def test_a_log_alone_is_judged(site):
    (site.folder / "job.log").write_text(text_of(crashed(3)))
    report = site.job("--log", site.folder / "job.log")
    assert (report["job"]["state"], report["causes"][0]["rule"]) == ("ended", "job-failed")
    assert report["job"]["summary"].startswith("The job has ended. Rank 3")
    assert "rank:3" in report["causes"][0]["subjects"]


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["47 11"], "is not a job"),
        (["--sample", "0"], "--sample takes"),
        (["--hosts", ""], "--hosts takes"),
        (["--hosts", "a", "--log", "b"], "cannot be used with"),
        (["--from", "/nonexistent"], "found no report"),
    ],
)
def test_bad_usage_says_what_is_wrong(hostcheck, arguments, message):
    ran = hostcheck("job", *arguments)
    assert (ran.status, message in ran.err) == (3, True)
