"""Reports of hosts in the same jobs and on the same switches, for incidents that reach several hosts."""

import copy
import json

from hostcheck.outputs.report.json import report_fields
from tests.builder import gpu_server
from tests.checking import check, later
from tests.gpu_texts import xid_line
from tests.rules.recorded import cached

SECONDS = 60


def pausing(rail, share=0.7):
    return rail, "tx_prio3_pause_duration", round(share * SECONDS * 10**6)


def paused(rail, share=0.55):
    return rail, "rx_prio3_pause_duration", round(share * SECONDS * 10**6)


def flaps(rail):
    return rail, "link_downed", 3


def damages(rail):
    return rail, "rx_crc_errors_phy", 900


def times_out(rail):
    return rail, "local_ack_timeout_err", 240


def checked(*counters, job=4711, leaf="leaf", on_tcp=False, conf=(), env=(), xid=None, down=None):
    """The result of a check of one host, whose counters grew as `counters` say."""
    before = gpu_server(3)
    before.nccl_conf |= dict(conf)
    for number, nic in enumerate(before.nics):
        nic.switch = leaf and f"{leaf}-{number}"
    if job:
        before.add_job(hosts=3, env={"SLURM_JOB_ID": job, **dict(env)}, uses_rdma=not on_tcp)
        for pid in (5000, 5100, 5200):
            before.files[f"/proc/{pid}/cgroup"] = f"0::/system.slice/slurmstepd.scope/job_{job}/step_0/user/task_0\n"
    after = later(before, SECONDS)
    if on_tcp:
        after.files["/commands/ss_-Htine"] = after.files["/commands/ss_-Htine"].replace("acked:6", "acked:9")
    for rail, name, growth in counters:
        after.nics[rail].counters[name] = growth
    if xid:
        after.kernel_log = [xid_line(xid).strip()]
    if down is not None:
        after.nics[down].state, after.nics[down].switch = "DOWN", None
    return check(after, since=before)


@cached
def _report(*counters, **settings):
    return json.loads(json.dumps(report_fields(checked(*counters, **settings).report)))


def host(number, *counters, age=0, **settings):
    """The report of gpu-NN, made `age` seconds before the others."""
    report = copy.deepcopy(_report(*counters, **settings))
    report["host"], report["inventory"]["machine"] = f"gpu-{number:02}", number
    report["time"] -= age
    return report
