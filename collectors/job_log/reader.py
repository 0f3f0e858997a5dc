"""Reads a log once, and shows each block to the readers of hosts' messages, timeouts, errors, tests and dumps."""

from collections.abc import Iterator
from typing import BinaryIO

from hostcheck.collectors.dumps.files import read_dump
from hostcheck.collectors.job_log.benchmark import BenchmarkReader
from hostcheck.collectors.job_log.blocks import read_blocks
from hostcheck.collectors.job_log.dump_lines import DumpReader
from hostcheck.collectors.job_log.errors import ErrorReader
from hostcheck.collectors.job_log.host_lines import HostReader
from hostcheck.collectors.job_log.log import HostMessages, Log
from hostcheck.collectors.job_log.watchdog import WatchdogReader

_SIGNS_OF_A_JOB = ("NCCL INFO ", "] [c10d] ", "[Gloo] Rank ", "torch/distributed/", "torch.distributed.")
_SIGNS_OF_A_LIBRARY = (" UCX ", "] NIXL ", " NIXL INFO ", " nixl_agent.cpp:", " transfer_engine_", " NVSHMEM INFO ")


def read_into(log: Log, stream: BinaryIO, name: str) -> Iterator[None]:
    """Add one file to the log, and yield after each block. Raises OSError, or InputError if the file is damaged."""
    log.files.append(name)
    if (content := read_dump(log.dumps, stream, name)) is None:
        yield
        return
    hosts, watchdog, benchmark = HostReader(log), WatchdogReader(log, name), BenchmarkReader(log)
    errors, dumps, is_of_a_job = ErrorReader(watchdog.place), DumpReader(log.dumps, name), False
    for block in read_blocks(content, name):
        hosts.read(block)
        watchdog.read(block)
        errors.read(block)
        benchmark.read(block)
        dumps.read(block)
        is_of_a_job = is_of_a_job or any(map(block.may_have, _SIGNS_OF_A_JOB + _SIGNS_OF_A_LIBRARY))
        if not log.mentions_nccl:
            log.mentions_nccl = block.may_have("NCCL") or block.may_have("nccl")
            log.mentions_gloo = log.mentions_gloo or block.may_have("[Gloo] Rank ")
        yield
    benchmark.end_run()
    errors.settle()
    dumps.end()
    has_errors = any(attempt.has_hung or attempt.errors or attempt.exits for attempt in log.attempts.values())
    if log.is_empty and (is_of_a_job or log.runs or has_errors):
        log.unnamed[name] = HostMessages.empty()
