"""`nvidia-smi topo -m`, as printed or as pasted."""

import re
from itertools import takewhile

from hostcheck.collectors.gpu.records import Matrix
from hostcheck.collectors.machine.cpu_lists import parse_list
from hostcheck.collectors.sources.tool import InPaste, Tool

_PCI_PATHS = {"PIX": "PIX", "PXB": "PXB", "PHB": "PHB", "NODE": "NODE", "SYS": "SYS", "SOC": "SYS"}
_UNDERLINE = r"(?:\x1b|\^\[|\ufffd|\u241b)?\[[0-9;]*m"  # a paste keeps it with its escape lost or spelled out


def parse_matrix(text: str) -> Matrix:
    """Raises ValueError with the cause."""
    text = re.sub(_UNDERLINE, "", text)
    lines = [words for line in text.splitlines() if (words := line.lstrip("\ufeff \t>#`").split())]
    start = next((at for at, words in enumerate(lines) if _is_header(words)), None)
    if start is None:
        raise ValueError("the topology matrix has no header line")
    columns = list(takewhile(lambda word: word != "CPU", lines[start]))
    rows = _rows(columns, lines[start + 1 :])
    legend = dict(re.findall(r"\b(NIC\d+):[^\S\n]+([^\s`]+)", text))
    if len(set(legend.values())) < len(legend):
        raise ValueError("the topology matrix is cut short: its NIC legend gives one name twice")
    names = {column: legend.get(column, column) for column in columns}
    gpus = tuple(filter(_is_gpu, columns))
    cells: dict[tuple[str, str], str] = {}
    for row, words in rows.items():
        for column, word in zip(columns, words, strict=False):
            if column != row:
                # The first rows win: they are the GPUs'.
                path = cells.setdefault((names[row], names[column]), _path(word, row))
                cells.setdefault((names[column], names[row]), path)
    matrix = Matrix(gpus, tuple(names[column] for column in columns if column not in gpus), cells)
    return _with_affinities(matrix, {gpu: rows[gpu][len(columns) :] for gpu in gpus})


def _is_gpu(word: str) -> bool:
    return re.fullmatch(r"GPU[0-9]{1,4}", word) is not None


def _is_header(words: list[str]) -> bool:
    return _is_gpu(words[0]) and len(words) > 1 and "X" not in words and (_is_gpu(words[1]) or "Affinity" in words)


def _rows(columns: list[str], lines: list[list[str]]) -> dict[str, list[str]]:
    rows: dict[str, list[str]] = {}
    for name, *words in lines:
        if name in columns:
            rows.setdefault(name, words)
    for position, name in enumerate(columns):
        if name not in rows:
            raise ValueError(f"the topology matrix is cut short: it has no row for {name}")
        if len(rows[name]) < len(columns):
            raise ValueError(
                f"the topology matrix is cut short: row {name} has {len(rows[name])} of {len(columns)} cells"
            )
        if rows[name][position] != "X":
            raise ValueError(f"the topology matrix is misaligned: row {name} has no X in its own column")
    return rows


def _path(word: str, row: str) -> str:
    if word in _PCI_PATHS or re.fullmatch(r"NV[0-9]{1,3}", word):
        return _PCI_PATHS.get(word, word)
    raise ValueError(f"the topology matrix is damaged or cut short: row {row} has the cell {word[:20]!r}")


def _with_affinities(matrix: Matrix, tails: dict[str, list[str]]) -> Matrix:
    cpus, numa_nodes, memory_nodes = {}, {}, {}
    for gpu, tail in tails.items():
        near_cpus, near_nodes, own_node = map(_numbers, [*tail, "", "", ""][:3])
        if near_cpus:
            cpus[gpu] = near_cpus
        if own_node:
            memory_nodes[gpu] = own_node[0]
        # Grace lists its CPU's node and then those of GPU memory. Elsewhere a range means no affinity.
        if near_nodes and (own_node or tail[1].partition(",")[0].isdigit()):
            numa_nodes[gpu] = near_nodes[0]
    return matrix._replace(cpus=cpus, numa_nodes=numa_nodes, memory_nodes=memory_nodes)


def _numbers(word: str) -> tuple[int, ...]:
    try:
        return parse_list(word)
    except ValueError:
        return ()


_HEADING = r"GPU0\s.*(?:Affinity|NIC0|mlx\d)"
MATRIX = Tool(
    "nvidia-smi topo -m",
    parse_matrix,
    mark=rf"{_HEADING}|GPU\d+\s+(?:X\s+)?(?:NV\d+|PIX|PXB|PHB|NODE|SYS|SOC)\b",
    # With no affinity columns, its heading could be another tool's.
    paste=InPaste(once=_HEADING, heading="GPU0"),
)
