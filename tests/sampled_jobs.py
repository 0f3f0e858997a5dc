"""What the hosts of a job answer to `hostcheck job`, made to order."""

import functools
import json

from hostcheck.collectors.dumps.records import Frame
from hostcheck.job.answers import read_answer
from hostcheck.job.codec import encode
from hostcheck.job.judging import Gathered, judge_job
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.progress.local import GpuLoad
from hostcheck.rules.views.progress.meetings import Meeting
from hostcheck.rules.views.sampled.samples import HostSample, LaunchSample, RankSample, Sighting
from tests.builder import gpu_server
from tests.fleets import report_of

JOB = "slurm:4711"
STEP = Frame("<module>", "train.py", 41)
ALL_REDUCE = (Frame("all_reduce", "torch/distributed/distributed_c10d.py", 2810), STEP)
BARRIER = (Frame("barrier", "torch/distributed/distributed_c10d.py", 4640), Frame("<module>", "train.py", 44))
JOINING = (Frame("_create_c10d_store", "torch/distributed/rendezvous.py", 198), Frame("<module>", "train.py", 12))
LOADING = (Frame("load_batch", "train.py", 30), STEP)
SAVING = (Frame("save", "torch/serialization.py", 944), Frame("save_checkpoint", "train.py", 35))
ITEM = (Frame("<module>", "train.py", 43),)
SPINS, IDLE = GpuLoad("GPU0", 100, 115, 700), GpuLoad("GPU0", 0, 70, 700)


def at(frames, **fields):
    """Return a rank that every look found in one place, and that moved no byte."""
    sightings = (Sighting(frames, 20),) if frames else ()
    why = "" if frames else "only root may read them here"
    return RankSample(None, None, age=3600, sightings=sightings, why_no_stack=why, peer_bytes=0)._replace(**fields)


def waiting_in(looks, **fields):
    """Return a rank of a running job, which this many of 20 looks found in an all-reduce."""
    sightings = [Sighting(*each) for each in ((ALL_REDUCE, looks), (LOADING, 20 - looks)) if each[1]]
    return at(None, sightings=tuple(sorted(sightings, key=lambda each: -each.looks)), peer_bytes=10**6, **fields)


def samples_of(usual, odd=None, *, hosts=2, each=4, job=JOB, **launch):
    """Return by host the samples of a job whose ranks are `usual`, except those that `odd` has by number."""
    samples = {}
    for host in range(hosts):
        numbers = range(host * each, (host + 1) * each)
        ranks = tuple((odd or {}).get(number, usual)._replace(number=number, pid=5000 + number) for number in numbers)
        part = LaunchSample(job, None, "step:0", hosts * each, ranks, **launch)
        samples[f"gpu-{host + 1:02}"] = HostSample(10, (part,))
    return samples


def launcher(node_rank, **fields):
    """Return the sample of a host whose torchrun has waited for ten minutes at gpu-01."""
    meeting = Meeting(JOB, 4711, 4900, 600, "launcher", "gpu-01", 29500, 3, 1, node_rank, False, True, True, False)
    if node_rank == 0:
        meeting = meeting._replace(serves=True, reaches_another_host=False, is_own_address=True)
    return HostSample(10, meetings=(meeting._replace(**fields),))


@functools.cache
def _healthy_report():
    return json.dumps(report_of(gpu_server(2)))


def document_of(host, sample, report=None):
    """Return an agent's answer."""
    return (report or json.loads(_healthy_report())) | {"host": host, "sample": encode(sample)}


def judge(samples, reports=None, names=(JOB,), **gathered):
    documents = {host: document_of(host, sample, (reports or {}).get(host)) for host, sample in samples.items()}
    answers = {host: read_answer(document, host) for host, document in documents.items()}
    return judge_job(Gathered(names, answers, **gathered), Policy())
