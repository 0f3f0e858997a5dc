"""The fuzz targets for dumps. Each goes through one parser, the rules and the outputs."""

import contextlib
import json
import pickle

from hostcheck.collectors.dumps.ras import RasReader, parse_ras
from hostcheck.collectors.dumps.recorder import parse_json, parse_pickle
from hostcheck.collectors.dumps.stacks import parse_stacks
from hostcheck.collectors.job_log.log import Log
from tests import dumps
from tests.fuzz.job_logs import judge_log

_GROUPS = {"1": [0, 1]}
_OTHERS = {rank: parse_pickle(dumps.Recorder(rank, 3, groups=_GROUPS).steps(9).waits().as_pickle()) for rank in (1, 2)}


def flight_recorder(data):
    """The same values as JSON and as a pickle. Damage to a pickle's own bytes is for `job_log`, which confines it."""
    text = data.decode(errors="replace")
    for parse in (lambda: parse_json(text), lambda: parse_pickle(pickle.dumps(json.loads(text)))):
        try:
            recording = parse()
        except (ValueError, RecursionError):
            continue
        log = Log()
        log.dumps.recordings.update(_OTHERS | {0: recording})
        judge_log(log)


def ras_report(data):
    log, reader, text = Log(), RasReader(), data.decode(errors="replace")
    with contextlib.suppress(ValueError):
        log.dumps.ras_reports.extend(parse_ras(text))
    with contextlib.suppress(ValueError):
        for line in text.splitlines():
            reader.read(line)
    log.dumps.ras_reports.extend(reader.reports())
    judge_log(log)


def python_stacks(data):
    log = Log()
    with contextlib.suppress(ValueError):
        log.dumps.stacks.extend(parse_stacks(data.decode(errors="replace")))
    judge_log(log)


DUMP_SEEDS = {
    flight_recorder: [
        dumps.Recorder(0, 3).steps(9, late=70).as_json(),
        dumps.Recorder(0, 3, "gloo").call().waits("barrier").as_json(),
        json.dumps(dumps.Recorder(0, 3, groups=_GROUPS).waits("recv 0<-1", "1").fields()).encode(),
    ],
    ras_report: [
        dumps.ras_text(errors=dumps.ras_missing(2)).encode(),
        dumps.ras_text(warnings=dumps.ras_behind(1)).encode() * 2,
        dumps.ras_json([6, 5, None]).encode(),
        dumps.ras_json([6, 5], errors={1: 2}).encode(),
    ],
    python_stacks: [
        (dumps.py_spy(7, dumps.BACKWARD) + "rank 1\n" + dumps.py_spy(8, dumps.LOADING)).encode(),
        (dumps.py_spy_json(7, dumps.BARRIER) + "\n" + dumps.py_spy_json(8, dumps.ITEM)).encode(),
    ],
}
