"""The GPU-by-GPU tables that `rocm-smi` and `amd-smi` both print."""

import re
from collections.abc import Iterable, Iterator

from hostcheck.collectors.gpu.amd_records import Peer

Cell = tuple[int, int, str, str]  # the two GPUs, the table's title, the value


def table_cells(text: str, name_pattern: str) -> Iterator[tuple[str, str, str, str]]:
    """Yield the row, column, title and value of each cell. A row that is cut short is skipped."""
    is_name = re.compile(name_pattern).fullmatch
    title, columns = "", list[str]()
    for line in text.splitlines():
        words = line.split()
        if "TABLE" in line or line.lstrip().startswith("=="):
            title, columns = line, []
        elif words and not columns and all(map(is_name, words)):
            columns = words
        elif words and is_name(words[0]) and len(words) == len(columns) + 1:
            yield from ((words[0], column, title, word) for column, word in zip(columns, words[1:], strict=True))


def peers_from(cells: Iterable[Cell]) -> dict[tuple[int, int], Peer]:
    """Return the link between each pair of GPUs.

    Values are told apart by their form, since rocm-smi has printed link types under the weights' title.
    """
    kinds, weights, bandwidths = {}, {}, {}
    for a, b, title, value in cells:
        if value in ("XGMI", "PCIE"):
            kinds[a, b] = value == "XGMI"
        elif span := re.fullmatch(r"[0-9]{1,9}-([0-9]{1,9})", value):
            bandwidths[a, b] = int(span[1])
        elif "weight" in title.lower() and re.fullmatch(r"[0-9]{1,9}", value):
            weights[a, b] = int(value)
    # The bandwidth table alone shows xGMI links only.
    kinds = kinds or {pair: True for pair, bandwidth in bandwidths.items() if any(bandwidths.values())}
    peers = {pair: Peer(kind, weights.get(pair), bandwidths.get(pair)) for pair, kind in kinds.items()}
    return {(a, b): peer for (b, a), peer in peers.items() if a != b} | {
        (a, b): peer for (a, b), peer in peers.items() if a != b
    }
