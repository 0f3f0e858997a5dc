"""The report of PyTorch's or vLLM's `collect_env`, which their bug templates ask for.

Python platform: Linux-6.8.0-60-generic-x86_64-with-glibc2.39
GPU models and configuration:
GPU 0: NVIDIA H100 80GB HBM3
Nvidia driver version: 570.133.20
[pip3] nvidia-nccl-cu12==2.26.2

vLLM's report also holds the variables, and a GPU topology that is read as its own tool's output.
"""

import re
from collections.abc import Mapping
from itertools import dropwhile, takewhile
from typing import NamedTuple

from hostcheck.collectors.fact import Fact, Known, Unknown
from hostcheck.collectors.libraries import VARIABLE_PREFIXES
from hostcheck.collectors.sources.tool import InPaste, Tool

ORIGIN = "collect_env"
_RELEASE = r"(\d{1,4}\.\d{1,4}(?:\.\d{1,4})?)"
_LINES = {
    "kernel": r"Python platform *: Linux-(\d\S{0,100}?)(?:-(?:x86_64|aarch64|ppc64le))?(?:-with-\S*)?$",
    "NVIDIA driver": rf"Nvidia driver version *: {_RELEASE}",
    "ROCm": rf"ROCM Version *: {_RELEASE}",
    "NCCL": r"\[pip3?\] nvidia[-_]nccl[-_]cu\d+==(\d{1,4}\.\d{1,4}\.\d{1,4})",
    "hypervisor": r"Hypervisor vendor:[ \t]+(\S+)",
    "GPU": r"(?:GPU models and configuration *: +)?GPU (\d{1,4}): (\S.{0,99})",
}
_VLLM, _VARIABLE = "vLLM Version", r"[A-Za-z]\w*="


class Environment(NamedTuple):
    kernel: Fact[str]
    nvidia_driver: Fact[str]
    rocm: Fact[str]
    nccl: Fact[str]
    is_guest: Fact[bool]
    gpu_models: Mapping[int, str]  # of NVIDIA's GPUs, by number. Of AMD's, the report names only the first
    variables: Mapping[str, str]


def parse_environment(text: str) -> Environment:
    """Parse the report. Raises ValueError if the text holds the reports of different environments."""
    found = {name: re.findall(rf"(?m)^[ \t]*{pattern}", text) for name, pattern in _LINES.items()}
    for name in ("kernel", "NVIDIA driver", "ROCm"):
        if len(set(found[name])) > 1:
            raise ValueError(f"it holds several reports that differ in the {name}. Give one at a time")
    if len(set(found["GPU"])) > len(dict(found["GPU"])):
        raise ValueError("it holds several reports that differ in the GPUs. Give one at a time")

    def release(name: str) -> Fact[str]:
        # With the wheels of two CUDA releases installed, the report does not tell which NCCL is loaded.
        return Known(found[name][0], ORIGIN) if len(set(found[name])) == 1 else Unknown(ORIGIN, f"names no {name}")

    return Environment(
        kernel=release("kernel"),
        nvidia_driver=release("NVIDIA driver"),
        rocm=release("ROCm"),
        nccl=release("NCCL"),
        is_guest=release("hypervisor").map(bool),
        gpu_models={int(number): model.strip() for number, model in found["GPU"]},
        variables=dict(line.split("=", 1) for line in _variable_lines(text)),
    )


def _variable_lines(text: str) -> list[str]:
    """Return the libraries' variables in vLLM's list. Those in the remarks after it were not set for the report."""
    is_variable = re.compile(_VARIABLE).match
    lines = [line.strip() for line in text.partition(_VLLM)[2].split("\n") if line.strip()]
    listed = takewhile(is_variable, dropwhile(lambda line: not is_variable(line), lines))
    return [line for line in listed if line.startswith(VARIABLE_PREFIXES)]


def _lines_read(text: str) -> str:
    """Keep only the lines that the parser reads.

    The report also lists packages and paths, which do not belong in a snapshot.
    """
    is_read = re.compile("|".join(_LINES.values())).match
    lines = [line for line in text.split("\n") if is_read(line.lstrip(" \t"))]
    return "\n".join([*lines, _VLLM, *_variable_lines(text), ""])


COLLECT_ENV = Tool(
    "collect_env",
    parse_environment,
    mark=r"Collecting environment information|(?:PyTorch version|Python platform|Nvidia driver version|vLLM Version) *:"
    r"|GPU models and configuration *:|Versions of relevant libraries|\[(?:pip3?|conda)\] |OS {8,}: ",
    paste=InPaste(
        adds_up=True,
        heading="System Info",
        resumes=rf"Environment Variables$|{_VARIABLE}",
        body=rf"\s|[\w ()/.+-]{{1,60}}:|{_VARIABLE}|/|Could not|[\w/ ]+ (?:Info|Environment|Variables)$|uv is set",
    ),
    keep=_lines_read,
    free_text=rf"(?m)^{_VARIABLE}(.+)",
)
