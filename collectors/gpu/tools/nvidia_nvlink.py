"""`nvidia-smi nvlink -s`."""

import re
from typing import NamedTuple


class NvLinks(NamedTuple):
    """One GPU's links, by link number. A GPU with no NVLink has none at all."""

    model: str
    uuid: str | None
    rates: dict[int, float]  # GB/s of each active link
    inactive: tuple[int, ...] = ()
    all_inactive: bool = False  # said in a sentence, which lists no links
    error: str = ""  # what stood in place of a link's state


def parse_nvlinks(text: str) -> dict[int, NvLinks]:
    """By GPU number. The tool prints nothing where no GPU has NVLink. Raises ValueError."""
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
