"""Makes a capture of one or several tools' output, as someone saved or pasted it."""

import re
from typing import Any, BinaryIO

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.fact import BAD_INPUT, Unseen
from hostcheck.collectors.inputs.paste_documents import take_documents
from hostcheck.collectors.inputs.paste_runs import (
    Run,
    refuse_several_hosts,
    split_runs,
    without_host_labels,
)
from hostcheck.collectors.inputs.tools import all_tools
from hostcheck.collectors.sources.base import MAX_READ_BYTES
from hostcheck.collectors.sources.decoding import decode_text
from hostcheck.collectors.sources.tool import Tool
from hostcheck.collectors.sources.trees import MemoryTree, Tree
from hostcheck.collectors.sources.untidy import tidy_text

MAX_PASTE_BYTES = MAX_READ_BYTES
MAX_PASTE_LINES = 500_000
_UNNAMED_INTERFACE = "nic"
_HINTS = {
    r"\b[NR]CCL (?:INFO|WARN|version)|\bNET/(?:IB|Socket|OFI)\b|\w\.cc:\d+ ": (
        "it looks like an NCCL log. Use `hostcheck nccl --log FILE`"
    ),
    r'"findings"\s*:': "it looks like a hostcheck report. Use `hostcheck compare`, or give a snapshot",
    **{sign: hint for tool in all_tools() for sign, hint in tool.paste.hints.items()},
}


def load_paste(stream: BinaryIO, name: str) -> Tree:
    data = stream.read(MAX_PASTE_BYTES + 1)
    if len(data) > MAX_PASTE_BYTES:
        raise InputError(f"{name} is no tar archive, and is over the {MAX_PASTE_BYTES >> 20} MiB limit for text")
    text = tidy_text(decode_text(data))
    if not text.strip():
        raise InputError(f"{name} is empty")
    if text.count("\n") > MAX_PASTE_LINES:
        raise InputError(f"{name} is over the limit of {MAX_PASTE_LINES:,} lines of text")
    try:
        files = _command_files(_runs(text))
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None
    if not files:
        hint = next((hint for sign, hint in _HINTS.items() if re.search(sign, text)), None)
        hint = hint or "try `hostcheck snapshot FILE`, or the output of `nvidia-smi topo -m`, `lspci -vvv` or `ibstat`"
        raise InputError(f"{name} is not a capture or an output that --from recognises: {hint}")
    tree = MemoryTree()
    for file, content in files.items():
        tree.add_file(f"/commands/{file}", content.encode(errors="replace"))
    return tree


def _runs(text: str) -> list[Run]:
    documents, around = take_documents(without_host_labels(text))
    runs = [run for run in split_runs(around) if not _is_lookalike(run)]
    refuse_several_hosts(run.host for run in runs if run.host)
    return [Run(tool, [document]) for tool, document in documents] + runs


def _is_lookalike(run: Run) -> bool:
    return run.tool.paste.is_lookalike is not None and run.tool.paste.is_lookalike(run.lines)


def _command_files(runs: list[Run]) -> dict[str, str]:
    named = set(filter(None, map(_interface, runs))) or _rail_interfaces(runs)
    only_interface = min(named) if len(named) == 1 else _UNNAMED_INTERFACE
    outputs: dict[tuple[Tool[Any], str], dict[str, str]] = {}
    for run in runs:
        file, text = run.tool.file(netdev=_interface(run) or only_interface), "\n".join(run.lines).strip("\n")
        # The same run may stand twice, as in a reply that quotes it.
        outputs.setdefault((run.tool, file), {}).setdefault(" ".join(text.split()), text + "\n")
    files = {file: _one_output(tool, list(texts.values())) for (tool, file), texts in outputs.items()}
    for tool, file in outputs:
        if tool.paste.error_of:
            failed = tool.paste.error_of.file()
            files[f"{failed}.err" if failed in files else failed] = files.pop(file)
            files[f"{failed}.status"] = "1\n"
    return files


def _interface(run: Run) -> str | None:
    pattern = run.tool.paste.own_interface
    own = re.search(pattern, "\n".join(run.lines[:2])) if pattern else None
    return own[1] if own else run.interface


def _rail_interfaces(runs: list[Run]) -> set[str]:
    names = set()
    for run in runs:
        if pattern := run.tool.paste.rail_interfaces:
            names.update(re.findall(pattern, "\n".join(run.lines)))
    return names


def _one_output(tool: Tool[Any], texts: list[str]) -> str:
    if tool.paste.adds_up:
        texts = ["".join(texts)]
    # Remarks after a run may differ where the run does not, so what counts is what the parser makes of it.
    parsed = [_parse(tool, text) for text in texts]
    if any(other != parsed[0] for other in parsed[1:]):
        fix = "Keep the command line above each" if tool.is_per_interface else "Give one at a time"
        raise ValueError(f"it holds {len(texts)} different outputs of `{tool.title}`. {fix}")
    if tool.paste.refuse_if_cut:
        tool.paste.refuse_if_cut(texts[0])
    return texts[0]


def _parse(tool: Tool[Any], text: str) -> object:
    if tool.paste.tolerates_damage:
        return text
    try:
        return tool.parse(text)
    except ValueError as error:
        raise ValueError(f"cannot use the output of `{tool.title}`: {error}") from None
    except (Unseen, *BAD_INPUT):
        raise ValueError(f"cannot use the output of `{tool.title}`: it is cut short or damaged") from None
