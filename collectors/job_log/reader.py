"""Reads a log once, and shows each block to the readers of NCCL's, PyTorch's and nccl-tests' lines."""

from collections.abc import Iterator
from typing import BinaryIO

from hostcheck.collectors.job_log.benchmark import BenchmarkReader
from hostcheck.collectors.job_log.blocks import read_blocks
from hostcheck.collectors.job_log.host_lines import HostReader
from hostcheck.collectors.job_log.log import HostNotes, Log
from hostcheck.collectors.job_log.watchdog import WatchdogReader


def read_into(log: Log, stream: BinaryIO, name: str) -> Iterator[None]:
    """Add one file to the log, and yield after each block. Raises OSError, or InputError on damaged compression."""
    log.files.append(name)
    hosts, watchdog, benchmark = HostReader(log), WatchdogReader(log, name), BenchmarkReader(log)
    has_info = False
    for block in read_blocks(stream, name):
        hosts.read(block)
        watchdog.read(block)
        benchmark.read(block)
        has_info = has_info or block.may_have("NCCL INFO ")
        yield
    benchmark.end_run()
    if log.is_empty and (has_info or log.runs or any(attempt.has_hung for attempt in log.attempts.values())):
        log.unnamed[name] = HostNotes.empty()
