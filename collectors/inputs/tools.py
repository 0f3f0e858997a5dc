"""Every tool that a subject declares in its `tools/` folder."""

import importlib
import pkgutil
from functools import cache
from typing import Any

from hostcheck.collectors.gpu import tools as gpu_tools
from hostcheck.collectors.job import tools as job_tools
from hostcheck.collectors.machine import tools as machine_tools
from hostcheck.collectors.nic import tools as nic_tools
from hostcheck.collectors.sources.tool import Tool


@cache
def all_tools() -> tuple[Tool[Any], ...]:
    found: list[Tool[Any]] = []
    for folder in (machine_tools, gpu_tools, nic_tools, job_tools):
        for module in pkgutil.iter_modules(folder.__path__, f"{folder.__name__}."):
            found += (each for each in vars(importlib.import_module(module.name)).values() if isinstance(each, Tool))
    return tuple(dict.fromkeys(found))


def tool_of_file(file: str) -> Tool[Any] | None:
    """Return the tool whose output has this file name in a capture's commands/."""
    return next((tool for tool in all_tools() if tool.arguments_of(file) is not None), None)
