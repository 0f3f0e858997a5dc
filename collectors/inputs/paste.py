"""Makes a capture of one or several tools' output, as someone saved or pasted it."""

import importlib
import re
from typing import BinaryIO

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.fact import MALFORMED, Unseen
from hostcheck.collectors.inputs.paste_documents import NVIDIA_QUERY, take_documents
from hostcheck.collectors.inputs.paste_sections import (
    Section,
    refuse_several_hosts,
    split_sections,
    without_host_labels,
)
from hostcheck.collectors.inputs.paste_tools import NVIDIA_ERROR, PAUSE, Tool
from hostcheck.collectors.sources.base import MAX_READ_BYTES
from hostcheck.collectors.sources.decoding import decode_text
from hostcheck.collectors.sources.trees import MemoryTree, Tree
from hostcheck.collectors.sources.untidy import tidy_text

MAX_PASTE_BYTES = MAX_READ_BYTES
MAX_PASTE_LINES = 500_000
_UNNAMED_INTERFACE = "nic"
_REJECTED = (Unseen, *MALFORMED)
_HINTS = {
    r"\b[NR]CCL (?:INFO|WARN|version)|\bNET/(?:IB|Socket|OFI)\b|\w\.cc:\d+ ": (
        "it looks like an NCCL log. Use `hostcheck nccl --log FILE`"
    ),
    r'"findings"\s*:': "it looks like a hostcheck report. Use `hostcheck compare`, or give a snapshot",
    r"=NVSMI LOG=|NVIDIA-SMI \d": "of nvidia-smi, give the output of `-q -x`, `topo -m` or `nvlink -s`",
    r"ROCm System Management": "of rocm-smi, give the output of `--showbus --showtopo`",
    r"LLDP neighbors:": "of lldpctl, give the output of `-f keyvalue`",
    r"ACSCtl:|LnkSta:": "of lspci, give the whole output of `lspci -vvv`, run as root",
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
        files = _command_files(_sections(text))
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


def _sections(text: str) -> list[Section]:
    documents, around = take_documents(without_host_labels(text))
    sections = [section for section in split_sections(around) if not _is_gpu_list(section)]
    refuse_several_hosts(section.host for section in sections if section.host)
    return [Section(tool, [document]) for tool, document in documents] + sections


def _is_gpu_list(section: Section) -> bool:
    """`nvidia-smi -L` prints the headings of `nvlink -s`, and no link."""
    return "nvlink" in section.tool.file and all("(UUID: " in line for line in section.lines)


def _command_files(sections: list[Section]) -> dict[str, str]:
    interfaces = [_interface(section) for section in sections]
    named = {interface for interface in interfaces if interface} or _rdma_netdevs(sections)
    runs: dict[tuple[Tool, str], dict[str, str]] = {}
    for section, interface in zip(sections, interfaces, strict=True):
        file = section.tool.file.format(interface or (min(named) if len(named) == 1 else _UNNAMED_INTERFACE))
        text = "\n".join(section.lines).strip("\n")
        # The same run may stand twice, as in a reply that quotes it.
        runs.setdefault((section.tool, file), {}).setdefault(" ".join(text.split()), text + "\n")
    files = {file: _one_output(tool, list(texts.values())) for (tool, file), texts in runs.items()}
    if NVIDIA_ERROR.file in files:
        files[f"{NVIDIA_QUERY.file}.status"] = "1\n"
        if NVIDIA_QUERY.file not in files:
            files[NVIDIA_QUERY.file] = files.pop(NVIDIA_ERROR.file)
    return files


def _interface(section: Section) -> str | None:
    own = re.search(r"for ([\w.-]+):", "\n".join(section.lines[:2])) if section.tool is PAUSE else None
    return own[1] if own else section.interface


def _rdma_netdevs(sections: list[Section]) -> set[str]:
    lines = [line for section in sections if section.tool.file in ("rdma_link", "show_gids") for line in section.lines]
    return set(re.findall(r"\s(?:netdev|v[12])[ \t]+([\w.-]+)", "\n".join(lines)))


def _one_output(tool: Tool, texts: list[str]) -> str:
    if tool.joins:
        texts = ["".join(texts)]
    # Remarks after a run may differ where the run does not, so what counts is what the parser makes of it.
    parsed = [_parse(tool, text) for text in texts]
    if any(other != parsed[0] for other in parsed[1:]):
        fix = "Keep the command line above each" if "{}" in tool.file else "Give one at a time"
        raise ValueError(f"it holds {len(texts)} different outputs of `{tool.title}`. {fix}")
    if "nvlink" in tool.file:
        _refuse_cut_links(texts[0])
    return texts[0]


def _refuse_cut_links(text: str) -> None:
    """The tool lists inactive links too, so a shorter last list is a cut, which would pass for lost links."""
    lists = [
        (model, body.count("Link ")) for model, body in re.findall(r"GPU \d+: ([^(\n]*).*((?:\n\s*Link .*)*)", text)
    ]
    if (
        len(lists) > 1
        and lists[-1][0] == lists[-2][0]
        and lists[-1][1] < lists[-2][1]
        and "NVML" not in text.splitlines()[-1]
    ):
        raise ValueError("the output of `nvidia-smi nvlink -s` is cut short: its last GPU lists too few links")


def _parse(tool: Tool, text: str) -> object:
    if not tool.checker:
        return text
    module, _, function = tool.checker.rpartition(".")
    try:
        return getattr(importlib.import_module(f"hostcheck.collectors.{module}"), function)(text)
    except ValueError as error:
        raise ValueError(f"cannot use the output of `{tool.title}`: {error}") from None
    except _REJECTED:
        raise ValueError(f"cannot use the output of `{tool.title}`: it is cut short or damaged") from None
