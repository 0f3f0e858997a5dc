"""Finds the tools' outputs in one text, as someone saved or pasted it."""

import itertools
import re
from collections.abc import Iterator
from typing import BinaryIO

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.inputs import bug_report
from hostcheck.collectors.inputs.paste_capture import Paste, capture_of
from hostcheck.collectors.inputs.paste_documents import take_documents
from hostcheck.collectors.inputs.paste_leftovers import not_understood
from hostcheck.collectors.inputs.paste_runs import (
    ToolRun,
    interfaces_named,
    refuse_several_hosts,
    split_runs,
    without_host_labels,
)
from hostcheck.collectors.inputs.tools import all_tools
from hostcheck.collectors.machine.tools.dmesg import DMESG, EARLIER_BOOTS, parse_log, start_of_last_boot
from hostcheck.collectors.sources.base import MAX_READ_BYTES
from hostcheck.collectors.sources.decoding import decode_text
from hostcheck.collectors.sources.tidying import tidy_text
from hostcheck.collectors.sources.trees import Tree

MAX_PASTE_BYTES = MAX_READ_BYTES
MAX_PASTE_LINES = 500_000
MAX_BUG_REPORT_BYTES = 256 << 20
_LONGEST_LINE = 1 << 16
_HINTS = {
    r"\b[NR]CCL (?:INFO|WARN|version)|\bNET/(?:IB|Socket|OFI)\b|\w\.cc:\d+ |ProcessGroupNCCL|\bbusbw\b": (
        "it looks like an NCCL log. Use `hostcheck nccl --log FILE`"
    ),
    r'"findings"\s*:': "it looks like a hostcheck report. Use `hostcheck compare`, or give a snapshot",
    **{sign: hint for tool in all_tools() for sign, hint in tool.paste.hints.items()},
}


class TooLarge(InputError):
    """A text that is past a limit, of which nothing is used."""


def load_paste(stream: BinaryIO, name: str) -> Tree:
    return capture_of([read_paste(stream, name)])


def read_paste(stream: BinaryIO, name: str) -> Paste:
    """Read a pasted text. Raises InputError if it is damaged, or is from several hosts."""
    data = stream.read(MAX_PASTE_BYTES + 1)
    is_large = len(data) > MAX_PASTE_BYTES
    too_large = TooLarge(f"{name} is no tar archive, and is over the {MAX_PASTE_BYTES >> 20} MiB limit for text")
    if is_large and not bug_report.is_bug_report(decode_text(data[:_LONGEST_LINE])):
        raise too_large
    text = _tidy(data + stream.readline(_LONGEST_LINE))
    try:
        if bug_report.is_bug_report(text):
            report, around = bug_report.read_bug_report(itertools.chain([text], _rest(stream, name)), name)
            other = _read_outputs(around, name)
            return report._replace(runs=[*report.runs, *other.runs], unread=[*report.unread, *other.unread])
        if is_large:
            raise too_large
        return _read_outputs(text, name)
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None


def _tidy(data: bytes) -> str:
    text = tidy_text(decode_text(data))
    for tool in all_tools():
        if tool.paste.strangers_text:
            text = re.sub(tool.paste.strangers_text, "", text)
    return text


def _rest(stream: BinaryIO, name: str) -> Iterator[str]:
    """Yield the rest of a bug report in pieces. It is mostly logs and dumps, so it may be larger than other texts."""
    size = MAX_PASTE_BYTES
    while data := stream.read(MAX_PASTE_BYTES >> 2) + stream.readline(_LONGEST_LINE):
        if (size := size + len(data)) > MAX_BUG_REPORT_BYTES:
            raise TooLarge(f"{name} is over the {MAX_BUG_REPORT_BYTES >> 20} MiB limit for a bug report")
        yield _tidy(data)


def _read_outputs(text: str, name: str) -> Paste:
    if text.count("\n") > MAX_PASTE_LINES:
        raise TooLarge(f"{name} is over the limit of {MAX_PASTE_LINES:,} lines of text")
    labels, text = without_host_labels(text)
    documents, around = take_documents(text)
    runs, strays = split_runs(around)
    prompts = {run.host for run in runs if run.host}
    refuse_several_hosts(prompts)
    paste = Paste(
        name,
        [ToolRun(tool, [document], interfaces_named(above).get(tool)) for tool, document, above in documents]
        + [part for run in runs for part in _by_boot(run)],
        not_understood(name, runs, strays),
        hosts={"label": labels, "prompt": prompts, "kernel": _logging_hosts(runs)},
    )
    if paste.runs:
        return paste
    hint = next((hint for sign, hint in _HINTS.items() if re.search(sign, text)), None)
    hint = hint or "try `hostcheck snapshot FILE`, or the output of `nvidia-smi topo -m`, `lspci -vvv` or `ibstat`"
    return paste._replace(
        refusal=f"is not a capture or an output that --from recognises: {hint}" if text.strip() else "is empty"
    )


def _by_boot(run: ToolRun) -> list[ToolRun]:
    start = start_of_last_boot(run.lines) if run.tool is DMESG else 0
    if not start or not parse_log("\n".join(run.lines[:start])):
        return [run]
    return [run._replace(tool=EARLIER_BOOTS, lines=run.lines[:start]), run._replace(lines=run.lines[start:])]


def _logging_hosts(runs: list[ToolRun]) -> set[str]:
    logs = (run for run in runs if run.tool.is_log and "host" in run.tool.names)
    return {name for run in logs for name in re.findall(run.tool.names["host"], "\n".join(run.lines))}
