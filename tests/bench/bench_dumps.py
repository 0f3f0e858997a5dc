"""`hostcheck nccl --log` on the dumps of 1,024 ranks, each with a full flight recorder, in at most 30 s."""

import json
import sys
import tempfile
import time
from pathlib import Path

from tests import dumps
from tests.bench.bench_log import measure

RANKS, ENTRIES, CULPRIT, MOST_SECONDS = 1024, 2000, 700, 30
GROUPS = {f"node-{first}": range(first, first + 8) for first in range(0, RANKS, 8)}


def recorded(rank):
    """The ranks use the whole job's group and their host's in turn, and the culprit misses its host's last call."""
    recorder, host = dumps.Recorder(rank, RANKS, groups=GROUPS), f"node-{rank // 8 * 8}"
    for _ in range(ENTRIES // 2 - 1):
        recorder.call().call("_all_gather_base", host)
    if rank == CULPRIT:
        return recorder
    if rank // 8 == CULPRIT // 8:
        return recorder.waits("_all_gather_base", host)
    return recorder.call("_all_gather_base", host).waits()


def write(folder, form):
    written = {}  # The ranks of a host have the same dump.
    for rank in range(RANKS):
        if (key := (rank // 8, rank == CULPRIT)) not in written:
            written = {key: getattr(recorded(rank), form)()}
        (folder / f"trace_{rank}").write_bytes(written[key])
        stack = dumps.py_spy(1000 + rank, dumps.LOADING if rank == CULPRIT else dumps.BACKWARD)
        (folder / f"rank{rank}.txt").write_text(stack)
    (folder / "ras.json").write_text(dumps.ras_json([ENTRIES - (rank == CULPRIT) for rank in range(RANKS)]))


def main():
    holds = True
    for form in ("as_pickle", "as_json"):
        with tempfile.TemporaryDirectory() as name, tempfile.TemporaryDirectory() as cache:
            write(folder := Path(name), form)
            size, began = sum(file.stat().st_size for file in folder.iterdir()), time.monotonic()
            command = (sys.executable, "-m", "hostcheck", "nccl", "--format", "json", "--log", name)
            cpu, mib, printed = measure(command, cache)
            wall = time.monotonic() - began
        (finding,) = json.loads(printed)["findings"]
        assert finding["subjects"] == [f"rank:{CULPRIT}"]
        print(
            f"{form[3:]}, {size / 1e6:.0f} MB: {wall:.1f} s, {cpu:.1f} s of CPU, {mib:.0f} MiB (limit {MOST_SECONDS} s)"
        )
        holds &= wall <= MOST_SECONDS
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
