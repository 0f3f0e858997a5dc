"""Reads a transfer library's lists of transports and devices."""

import re
from typing import NamedTuple

from hostcheck.collectors.libraries import TransportList


class Transports(NamedTuple):
    """The transports that a list allows, by their kind."""

    rdma: frozenset[str]
    can_connect: bool
    has_gpu_memory: bool
    joins_gpus: bool


def allowed_transports(table: TransportList, text: str | None) -> Transports:
    """Return what this value of the table's variable allows. A leading `^` denies, and `\\` stops an alias."""
    text = text or "all"
    everything = set(f"{table.rdma} {table.connecting} {table.gpu_memory}".split())
    named: set[str] = set()
    for entry in text.removeprefix("^").split(","):
        name, colon, purpose = entry.partition(":")
        meant = everything if name == "all" else table.aliases.get(name, name.removeprefix("\\")).split()
        named.update(f"{each}{colon}{purpose}" for each in meant)
    allowed = everything - named if text.startswith("^") else named
    return Transports(
        rdma=frozenset(allowed.intersection(table.rdma.split())),
        can_connect=any(name.partition(":")[0] in table.connecting.split() for name in allowed),
        has_gpu_memory=not allowed.isdisjoint(table.gpu_memory.split()),
        joins_gpus=not allowed.isdisjoint(table.between_gpus.split()),
    )


def admits(devices: str | None, name: str, port: int) -> bool:
    """Return whether a list such as `mlx5_0:1,mlx5_[2-3]` takes a port. Names are whole, and a leading `^` denies."""
    if not devices or devices == "all":
        return True
    entries = (entry.strip().split(":") for entry in devices.removeprefix("^").split(","))
    is_named = any(_is_name(entry[0], name) and entry[1:2] in ([], [""], [str(port)]) for entry in entries)
    return is_named != devices.startswith("^")


def _is_name(entry: str, name: str) -> bool:
    if not (match := re.fullmatch(r"([^\[]*)\[(\d{1,9})-(\d{1,9})\]", entry, re.ASCII)):
        return entry == name
    number = name.removeprefix(match[1])
    return name.startswith(match[1]) and number.isdecimal() and int(match[2]) <= int(number) <= int(match[3])
