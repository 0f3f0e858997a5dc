"""Reads a log once, and shows each block to the readers of NCCL's, PyTorch's and nccl-tests' lines."""

from collections.abc import Iterator
from typing import BinaryIO

from hostcheck.collectors.job_log.benchmark import BenchmarkReader
from hostcheck.collectors.job_log.blocks import Block, read_blocks
from hostcheck.collectors.job_log.log import HostNotes, Log
from hostcheck.collectors.job_log.nccl_lines import NcclReader
from hostcheck.collectors.job_log.watchdog import WatchdogReader


def read_into(log: Log, stream: BinaryIO, name: str) -> Iterator[None]:
    log.files.append(name)
    is_excerpt, blocks = read_blocks(stream, name)
    nccl, watchdog, benchmark = NcclReader(log), WatchdogReader(log, name), BenchmarkReader(log)
    number, has_info = 1, False
    for data in blocks:
        block = Block(data, name, number, is_excerpt)
        names_watchdog = False
        if block.has(b"NCCL"):
            names_watchdog = nccl.read(block)
            has_info = has_info or block.has(b"NCCL INFO ")
        watchdog.read(block, names_watchdog)
        benchmark.read(block)
        number = block.next_number()
        yield
    benchmark.end_run()
    if log.is_empty and (has_info or log.runs or any(attempt.has_hung for attempt in log.attempts.values())):
        log.unnamed[name] = HostNotes.empty()
