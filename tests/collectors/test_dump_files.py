"""The readers of dumps: the forms in which they come, and their limits."""

import gzip
import io
import json
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostcheck.collectors.dumps import files
from hostcheck.collectors.dumps.ras import parse_ras
from hostcheck.collectors.dumps.recorder import parse_json, parse_pickle
from hostcheck.collectors.dumps.stacks import parse_stacks
from hostcheck.collectors.errors import InputError
from hostcheck.collectors.job_log.blocks import BLOCK_SIZE
from hostcheck.collectors.job_log.log import Log
from hostcheck.collectors.job_log.reader import read_into
from tests import dumps
from tests.fuzz import dumps as fuzzed

RECORDER = dumps.Recorder(0, 4).steps(2).waits()
TEXTS = {
    "recorder": RECORDER.as_json().decode(),
    "ras": dumps.ras_text(errors=dumps.ras_missing(2)),
    "ras_json": dumps.ras_json([6, 6, None]),
    "ras_one_line": dumps.ras_json([6, 6, None], indent=None),
    "ras_sorted": json.dumps(json.loads(dumps.ras_json([6, 6, None])), indent=4, sort_keys=True),
    "stack": dumps.py_spy(57, dumps.LOADING),
    "stack_json": dumps.py_spy_json(57, dumps.LOADING),
}
IN_LOGS = ("ras", "ras_json", "stack")


def read(data, name="trace_0", log=None):
    log = log or Log()
    list(read_into(log, io.BytesIO(data), name))
    return log.dumps


@pytest.mark.parametrize("kind", TEXTS)
def test_a_dump_reads_alike_however_it_was_saved(kind):
    text, clean = TEXTS[kind], read(TEXTS[kind].encode())
    assert not clean.is_empty
    for data in (text.encode("utf-16"), f"$ cat dump\n{text}$ ".replace("\n", "\r\n").encode("utf-8-sig")):
        assert read(data) == clean
    assert read(gzip.compress(text.encode())) == clean


@settings(max_examples=12)
@given(st.sampled_from(IN_LOGS), st.sampled_from(["", "0: ", "2026-03-04T11:22:33Z "]), st.integers(0, 600), st.data())
def test_a_dump_reads_alike_inside_a_log(kind, prefix, overhang, data):
    lines = [prefix + line for line in TEXTS[kind].splitlines()]
    lines.insert(data.draw(st.integers(0, len(lines))), '1: {"step": 1200, "loss": 2.31}')
    before = "step 1200: loss 2.31, learning rate 0.0003, tokens 4194304\n" * 5000
    text = before[: BLOCK_SIZE - overhang] + "\n" + "\n".join(lines) + "\n" + before[:900]
    assert read(text.encode()) == read(TEXTS[kind].encode())


def test_both_forms_give_the_same_records():
    from_pickle, from_json = parse_pickle(RECORDER.as_pickle()), parse_json(TEXTS["recorder"])
    assert [call._replace(frames=()) for call in from_pickle.unfinished] == list(from_json.unfinished) != []
    assert parse_stacks(TEXTS["stack"]) == parse_stacks(TEXTS["stack_json"])
    assert (
        parse_ras(TEXTS["ras"])[0].communicators[0].missing == parse_ras(TEXTS["ras_json"])[0].communicators[0].missing
    )


def test_the_stacks_of_several_hosts_may_be_interleaved():
    hosts = {"gpu-01": dumps.py_spy(57, dumps.LOADING[1:]), "gpu-02": dumps.py_spy(57, dumps.BACKWARD)}
    columns = [[f"{host}: {line}\n" for line in text.splitlines()] for host, text in hosts.items()]
    found = parse_stacks("".join(line for row in zip(*columns, strict=True) for line in row))
    assert [(each.host, each.frames[0].line) for each in found] == [("gpu-01", 29), ("gpu-02", 979)]


def test_other_programs_output_is_no_dump():
    text = 'Job summary\nProcess 7: done\n{\n "nccl_version": "2.27.3",\n "lr": 3\n}\n{"version": 1, "entries": []}\n'
    assert read(text.encode()).is_empty


@pytest.mark.parametrize(
    ("name", "rank"),
    [("a/nccl_trace_rank_12", 12), ("_dump_7", 7), ("job4711_3.pkl.gz", 3), ("rank5/trace.pkl", 5), ("rank2_0930", 2)],
)
def test_the_rank_comes_from_the_files_name(name, rank):
    assert list(read(RECORDER.as_pickle(), name).recordings) == [rank]


def test_of_two_dumps_of_a_rank_the_later_is_used_and_the_other_is_reported():
    log = Log()
    read(RECORDER.as_pickle(), "new/trace_0", log)
    found = read(dumps.Recorder(0, 4).call().as_pickle(), "old/trace_0", log)
    assert found.recordings[0].origin == "new/trace_0" and list(log.unread) == ["old/trace_0"]


def test_a_pickle_never_runs_code(tmp_path):
    class Creates:
        def __reduce__(self):
            return open, (str(tmp_path / "created"), "w")

    for protocol in range(2, 6):
        with pytest.raises(InputError, match="only plain values"):
            read(pickle.dumps({"entries": [Creates()]}, protocol))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("data", "name", "message"),
    [
        (RECORDER.as_pickle(), "trace", "the file name must end with"),
        (RECORDER.as_pickle()[:-40], "trace_0", "damaged"),
        (RECORDER.as_json()[:-40], "trace_0", "cut short"),
        (RECORDER.as_json() + b"\n" + RECORDER.as_json(), "trace_0", "2 flight-recorder dumps"),
        (pickle.dumps({"weights": [1.0]}), "trace_0", "does not have the fields"),
        (b"\x80\x02Nr\xff\xff\xff\x7f.", "trace_0", "1024 MiB"),
    ],
    ids=["no rank", "cut pickle", "cut JSON", "two", "another pickle", "a huge memo"],
)
def test_a_bad_dump_is_refused_with_the_cause(data, name, message):
    with pytest.raises(InputError, match=f"cannot read {name}: .*{message}"):
        read(data, name)


def test_a_dump_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(files, "MAX_DUMP", 100)
    with pytest.raises(InputError, match="MiB at most"):
        read(RECORDER.as_pickle())


@settings(max_examples=40)
@given(st.data())
@pytest.mark.parametrize("target", fuzzed.DUMP_SEEDS, ids=lambda target: target.__name__)
def test_damage_never_crashes_a_parser_or_a_rule(target, data):
    seed = data.draw(st.sampled_from(fuzzed.DUMP_SEEDS[target]))
    start, length = data.draw(st.integers(0, len(seed))), data.draw(st.integers(0, 6))
    filling = data.draw(st.sampled_from([b"", b"-1", b"9" * 30, b"null", b"[]", b'"', b"\n", b"0"]))
    target(seed[:start] + filling + seed[start + length :])
