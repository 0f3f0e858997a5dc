"""The inputs for trying the manual's walks with no GPU: `python -m tests.examples FOLDER` writes them."""

import json
import sys
from pathlib import Path

from hostcheck.outputs.job import json as job_json
from tests.fleets import rack, report_of
from tests.nccl_logs import crashed, started, text_of, waiting
from tests.sampled_jobs import ALL_REDUCE, LOADING, at, judge, samples_of

SHORT_RUN = """# This stands in for a job that fails whenever its GPUs exchange data directly.
[ "$NCCL_P2P_DISABLE" = 1 ]
"""


def write_examples(folder):
    folder.mkdir(exist_ok=True)
    servers = rack(7)
    servers[2].nics[3].mtu = 1500
    servers[4].nics[1].pci.link = (32, 8)
    servers[4].nics[2].state = "DOWN"
    _gather(servers, folder / "rack.txt")
    servers[2].nics[3].mtu = 9000
    _gather(servers, folder / "again.txt")
    others = [rank for rank in range(16) if rank != 11]
    (folder / "job.log").write_text(text_of(started(2), crashed(11), waiting(others)))
    stalled = judge(samples_of(at(ALL_REDUCE, quiet_seconds=640), {19: at(LOADING)}, hosts=4, each=8))
    (folder / "job.json").write_text(job_json.render(stalled))
    (folder / "short-run.sh").write_text(SHORT_RUN)


def _gather(servers, path):
    """As clush prints them."""
    path.write_text("".join(f"{server.hostname}: {json.dumps(report_of(server))}\n" for server in servers))


if __name__ == "__main__":
    write_examples(Path(sys.argv[1]))
