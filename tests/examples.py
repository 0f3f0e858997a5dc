"""The inputs for trying the manual's walks with no GPU: `python -m tests.examples FOLDER` writes them."""

import json
import sys
from pathlib import Path

from tests.fleets import rack, report_of
from tests.nccl_logs import crashed, started, text_of, waiting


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


def _gather(servers, path):
    """As clush prints them."""
    path.write_text("".join(f"{server.hostname}: {json.dumps(report_of(server))}\n" for server in servers))


if __name__ == "__main__":
    write_examples(Path(sys.argv[1]))
