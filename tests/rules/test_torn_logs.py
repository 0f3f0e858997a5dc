"""Ranks write to one file in pieces, so their lines are mixed and torn. That must prove nothing."""

import gc
import lzma
import random
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostcheck.rules.views.logs.logged import logged_job
from tests.nccl_logs import crashed, rank_lines, read_log, text_of
from tests.places import SHARED
from tests.rules.results import check_log

STEPS = [f"step {number} | loss 2.31" for number in range(3)]
BUILT = [
    line
    for rank, (host, gpu) in enumerate((host, gpu) for host in ("gpu-01", "gpu-02", "gpu-11") for gpu in range(2))
    for line in (*rank_lines(host, gpu, rank=rank, nodes=3), *STEPS)
]
REAL = [
    "cases/real/torn-init-complete.log",
    "cases/real/nccl-all-nics-used.log.xz",
    "field/real/log-net-subsys-uverbs.log.xz",
]


def torn(lines, choose):
    """Each process's output, cut anywhere into buffers, and those in any order that keeps each process's own."""
    outputs, process = {}, None
    for line in lines:
        process = tuple(line.split(":")[:2]) if "NCCL INFO" in line else process
        outputs[process] = outputs.get(process, "") + line + "\n"
    pieces = []
    while outputs:
        process, size = choose.choice(list(outputs)), choose.randint(300, 4096)
        pieces.append(outputs[process][:size])
        outputs[process] = outputs[process][size:]
        if not outputs[process]:
            del outputs[process]
    return "".join(pieces).splitlines()


def seen(lines):
    alarms = {(each.rule, name) for each in check_log(lines).findings if each.is_alarm for name in ("", *each.subjects)}
    return alarms | {host.name for host in logged_job(read_log(text_of(lines))).hosts if host.is_named}


@settings(max_examples=25)
@given(st.integers(0, 1 << 32))
def test_tearing_a_built_log_adds_no_alarm_and_no_host(seed):
    assert seen(torn(BUILT, random.Random(seed))) == {"gpu-01", "gpu-02", "gpu-11"}


@pytest.mark.skipif(not SHARED.exists(), reason="needs the real logs")
@pytest.mark.parametrize("name", REAL)
def test_tearing_a_real_log_adds_no_alarm_and_no_host(name):
    data = (SHARED / name).read_bytes()
    lines = (lzma.decompress(data) if name.endswith(".xz") else data).decode().splitlines()[:600]
    whole = seen(lines)
    assert [seed for seed in range(4) if not seen(torn(lines, random.Random(seed))) <= whole] == []


def test_memory_does_not_grow_with_the_errors_in_a_log():
    def kept(count):
        data = text_of(
            *([*crashed(3, f"KeyError: {'x' * (at % 97)}{'y' * (at // 97)}"), *STEPS] for at in range(count))
        )
        tracemalloc.start()
        log = read_log(data)
        gc.collect()
        size, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert log.attempts
        return size

    kept(10)  # This compiles the patterns.
    assert kept(400) < kept(50) + 30_000
