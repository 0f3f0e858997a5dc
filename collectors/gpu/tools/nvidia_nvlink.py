"""`nvidia-smi nvlink -s`."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from hostcheck.collectors.sources.tool import InPaste, Tool


class NvLinks(NamedTuple):
    """One GPU's links, by link number. A GPU with no NVLink has none at all."""

    model: str
    uuid: str | None
    rates: dict[int, float]  # GB/s of each active link
    inactive: tuple[int, ...] = ()
    all_inactive: bool = False  # said in a sentence, which lists no links
    error: str = ""  # what stood in place of a link's state


def parse_nvlinks(text: str) -> dict[int, NvLinks]:
    """Return the links by GPU number. The tool prints nothing if no GPU has NVLink. Raises ValueError."""
    _, *parts = re.split(r"\bGPU ([0-9]{1,4}): (.*)", text)
    if not parts and text.strip() and not re.search(r"not (have or )?support", text, re.IGNORECASE):
        raise ValueError("the NVLink status names no GPU")
    return {
        int(number): _parse_gpu(title, body)
        for number, title, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    }


def _parse_gpu(title: str, body: str) -> NvLinks:
    rates, inactive, error = {}, [], ""
    for link, state in re.findall(r"\bLink ([0-9]{1,3}):(.*)", body):
        if rate := re.match(r"\s*([0-9]{1,6}(?:\.[0-9]+)?)\s*GB/s", state):
            rates[int(link)] = float(rate[1])
        elif "inactive" in state.lower():
            inactive.append(int(link))
        else:
            error = state.strip() or "no state"
    all_inactive = "all links are inactive" in body.lower()
    if not all_inactive and (complaint := re.search(r"(?:NVML:|Unable to) .*", body)):
        error = complaint[0].strip()
    uuid = re.search(r"GPU-[0-9a-f-]+", title)
    return NvLinks(title.partition("(UUID")[0].strip(), uuid and uuid[0], rates, tuple(inactive), all_inactive, error)


def _refuse_cut_links(text: str) -> None:
    """Raise ValueError if the output is cut short, which would look like lost links.

    The tool lists inactive links too, so a shorter last list is a cut.
    """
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


def _is_gpu_list(lines: Sequence[str]) -> bool:
    """Return whether the lines are from `nvidia-smi -L`, which prints the same headings but no links."""
    return all("(UUID: " in line for line in lines)


NVLINKS = Tool(
    "nvidia-smi nvlink -s",
    parse_nvlinks,
    mark=r"GPU \d+: .*\(UUID: |Link \d+: [^:]+$|NVML: Unable to retrieve NVLink",
    paste=InPaste(adds_up=True, only_marked=True, is_lookalike=_is_gpu_list, refuse_if_cut=_refuse_cut_links),
    sos=("nvidia/nvidia-smi_nvlink_-s",),
)
