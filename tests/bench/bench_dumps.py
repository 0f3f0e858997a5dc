"""`hostcheck nccl --log` on the dumps of 1,024 ranks, each with a full flight recorder."""

import json
import sys
import tempfile
from pathlib import Path

from tests import dumps
from tests.bench.bench_log import READ_LOG
from tests.bench.ratios import Command, Rounds, Row, compile_source

RANKS, ENTRIES, CULPRIT = 1024, 2000, 700
FORMS = {"pickle": Row("dumps as pickles", None, 4.2), "json": Row("dumps as JSON", None, 1.9)}
TIME = Row("  its time", 30, 30, " s")
MEMORY = Row("  its memory", None, 90, " MiB")
LOAD = """
import glob, sys, {0}
for path in glob.glob(sys.argv[1] + "/trace_*"):
    with open(path, "rb") as stream:
        {0}.load(stream)
"""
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
            written = {key: getattr(recorded(rank), f"as_{form}")()}
        (folder / f"trace_{rank}").write_bytes(written[key])
        stack = dumps.py_spy(1000 + rank, dumps.LOADING if rank == CULPRIT else dumps.BACKWARD)
        (folder / f"rank{rank}.txt").write_text(stack)
    (folder / "ras.json").write_text(dumps.ras_json([ENTRIES - (rank == CULPRIT) for rank in range(RANKS)]))


def main():
    compile_source()
    holds = True
    for form, row in FORMS.items():
        with tempfile.TemporaryDirectory() as name:
            write(folder := Path(name), form)
            size = sum(file.stat().st_size for file in folder.iterdir())
            load = Command([sys.executable, "-c", LOAD.format(form), name])
            rounds = Rounds({"ours": Command([*READ_LOG, name]), f"{form}.load": load}, 1)
        (finding,) = json.loads(rounds.printed("ours"))["findings"]
        assert finding["subjects"] == [f"rank:{CULPRIT}"]
        holds &= rounds.holds(row, "ours", f"{form}.load")
        holds &= TIME.holds(rounds.seconds("ours"), f"{size / 1e6:.0f} MB")
        holds &= MEMORY.holds(rounds.mib("ours"))
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
