"""`nvidia-smi topo -m`, as printed or as pasted."""

import re
from functools import lru_cache
from itertools import pairwise, takewhile

from hostcheck.collectors.gpu.records import Matrix
from hostcheck.collectors.machine.cpu_lists import parse_list
from hostcheck.collectors.names import natural
from hostcheck.collectors.sources.tool import InPaste, Tool

_DEVICE = r"(?:GPU\d+|NIC\d+|mlx\d\w*)"
_UNDERLINE = r"(?:\x1b|\^\[|\ufffd|\u241b)?\[[0-9;]*m"  # a paste keeps it with its escape lost or spelled out
_CELL = r"(?:NV[0-9]{1,3}|PIX|PXB|PHB|NODE|SYS|SOC)"
_AFFINITY = r"CPU\s+Affinity|NUMA\s+Affinity|GPU\s+NUMA\s+ID"
_CPUS, _NODES, _OWN_NODE = "CPU Affinity", "NUMA Affinity", "GPU NUMA ID"
_MOST_LINES_OF_A_ROW = 12


def parse_matrix(text: str) -> Matrix:
    """Parse the topology matrix.

    Rows and columns may come in any order, and lines may be wrapped. Raises ValueError with the cause.
    """
    text = re.sub(_UNDERLINE, "", text)
    lines = [re.sub(r"^\s*[>#`][ \t>#`]*", "", line) for line in text.splitlines() if line.strip()]
    start = next((at for at, line in enumerate(lines) if _is_header(line.split())), None)
    if start is None:
        raise ValueError("the topology matrix has no header line")
    legend = dict(re.findall(r"\b(NIC\d+):[^\S\n]+([^\s`]+)", text))
    if len(set(legend.values())) < len(legend):
        raise ValueError("the topology matrix is cut short: its NIC legend gives one name twice")
    lines = list(takewhile(lambda line: not re.match(r"\s*(?:NIC )?Legend", line), lines[start:]))
    if len(lines) > 1 and _is_row_start(lines[1]) and not any(map(_is_row_end, lines[1:])):
        return _read_table(lines, legend)
    return _read_wrapped(lines, legend)


def _read_wrapped(lines: list[str], legend: dict[str, str]) -> Matrix:
    """Parse a matrix whose lines were wrapped.

    A terminal breaks a line at its last column, even inside a word; a mail program breaks it between words.
    """
    readings, cause = [], None
    for width in (max(map(len, lines)), None):
        try:
            readings.append(_read_table(_rejoined(lines, width), legend, was_wrapped=True))
        except ValueError as error:
            cause = error
    if not readings or readings[0] != readings[-1]:
        raise ValueError(f"{cause or 'the topology matrix is ambiguous'}. If its lines were wrapped, save it to a file")
    return readings[0]


def _rejoined(lines: list[str], width: int | None) -> list[str]:
    """Return the rows with their wrapped lines joined. A line of exactly that width continues without a space."""
    rows, pieces = [lines[0]], 1
    for before, line in pairwise(lines):
        is_header = len(rows) == 1 and not re.search(rf"\b(?:X|{_CELL})\b", line)
        if _is_row_start(line) or not (is_header or _is_row_end(line) or len(before) == width):
            rows.append(line)
            pieces = 1
        elif (pieces := pieces + 1) <= _MOST_LINES_OF_A_ROW:
            rows[-1] += line if len(before) == width else f" {line}"
    return rows


def _is_row_start(line: str) -> bool:
    """Return whether a line holds a device's name and cells."""
    words = line.split()
    return any(map(_is_cell, words)) and any(len(word) > 3 and not _is_cell(word) and _is_name(word) for word in words)


def _is_row_end(line: str) -> bool:
    return all(_is_cell(word) or re.fullmatch(r"[0-9,-]+|N/A", word) for word in line.split())


@lru_cache(maxsize=256)  # a matrix has hundreds of cells, and few different words
def _is_cell(word: str) -> bool:
    return word == "X" or re.fullmatch(_CELL, word) is not None


def _is_name(word: str) -> bool:
    return re.fullmatch(r"[A-Za-z][\w.-]*", word) is not None


def _is_gpu(word: str) -> bool:
    return re.fullmatch(r"GPU[0-9]{1,4}", word) is not None


def _is_header(words: list[str]) -> bool:
    if any(map(_is_cell, words)) or not all(map(_is_name, words)):
        return False
    devices = [word for word in words if re.fullmatch(_DEVICE, word)]
    return any(map(_is_gpu, devices)) and ("Affinity" in words or (len(devices) > 1 and words[0] == devices[0]))


def _read_table(lines: list[str], legend: dict[str, str], was_wrapped: bool = False) -> Matrix:
    rows: dict[str, list[str]] = {}
    for words in map(str.split, filter(_is_row_start, lines[1:])):
        name = next(word for word in words if _is_name(word) and not _is_cell(word))
        rows.setdefault(name, [word for word in words if word != name])
    columns, extras = _columns(lines[0], rows)
    names = {column: legend.get(column, column) for column in columns}
    gpus = tuple(sorted(filter(_is_gpu, columns), key=natural))
    nics = [column for column in columns if column not in gpus]
    if all(re.fullmatch(r"NIC\d+", nic) for nic in nics):
        nics = sorted(nics, key=natural)
    cells: dict[tuple[str, str], str] = {}
    for row in (*gpus, *nics):
        for column, path in _paths(row, rows, columns).items():
            # The GPUs' rows come first, and they win over later rows.
            cells.setdefault((names[column], names[row]), cells.setdefault((names[row], names[column]), path))
    if stray := [name for name in (*rows, *legend) if name not in columns and _is_device(name, rows)]:
        raise ValueError(f"the topology matrix is cut short: it has no column for {stray[0]}")
    affinities = {gpu: _affinities(gpu, rows[gpu], extras, was_wrapped) for gpu in gpus}
    return _with_affinities(Matrix(gpus, tuple(names[nic] for nic in nics), cells), affinities)


def _is_device(name: str, rows: dict[str, list[str]]) -> bool:
    """Return whether a name is a device's, and not the first word of a remark that mentions a path."""
    return re.fullmatch(_DEVICE, name) is not None if name not in rows else all(map(_is_row_end, rows[name]))


def _columns(header: str, rows: dict[str, list[str]]) -> tuple[list[str], list[str]]:
    """Return the titles of the devices' columns, and those of the other columns."""
    columns: list[str] = []
    extras: list[str] = []
    for title in (" ".join(words.split()) for words in re.findall(rf"{_AFFINITY}|\S+", header)):
        if " " in title:
            extras.append(title)
        elif title in rows or re.fullmatch(_DEVICE, title) or not (extras or title == "CPU"):
            columns.append(title)
    if len(set(columns)) < len(columns):
        raise ValueError("the topology matrix is damaged: its header names a device twice")
    return columns, extras


def _paths(row: str, rows: dict[str, list[str]], columns: list[str]) -> dict[str, str]:
    if row not in rows:
        raise ValueError(f"the topology matrix is cut short: it has no row for {row}")
    cells = list(filter(_is_cell, rows[row]))
    if len(cells) < len(columns):
        odd = next((word for word in rows[row] if not _is_row_end(word)), None)
        lack = f"the cell {odd[:20]!r}" if odd else f"{len(cells)} of {len(columns)} cells"
        raise ValueError(f"the topology matrix is {'damaged or ' if odd else ''}cut short: row {row} has {lack}")
    if len(cells) > len(columns):
        raise ValueError(f"the topology matrix is misaligned: row {row} has more cells than the header has devices")
    if cells[columns.index(row)] != "X" or cells.count("X") > 1:
        raise ValueError(f"the topology matrix is misaligned: row {row} has no X in its own column alone")
    return {
        column: "SYS" if cell == "SOC" else cell for column, cell in zip(columns, cells, strict=True) if cell != "X"
    }


def _affinities(gpu: str, row: list[str], titles: list[str], was_wrapped: bool) -> dict[str, str]:
    values = [word for word in row if not _is_cell(word)]
    # In a container, a GPU whose CPUs are all outside the cpuset has that column blank.
    if _CPUS in titles and len(values) == len(titles) - 1 > 0 and not re.search(r"\d[,-]", "".join(values[:1])):
        values.insert(titles.index(_CPUS), "")
    if was_wrapped and len(values) != len(titles):
        raise ValueError(f"the topology matrix is damaged: row {gpu} has {len(values)} of {len(titles)} affinities")
    return dict(zip(titles, values, strict=False))


def _with_affinities(matrix: Matrix, affinities: dict[str, dict[str, str]]) -> Matrix:
    cpus, numa_nodes, memory_nodes = {}, {}, {}
    for gpu, given in affinities.items():
        near_cpus, near_nodes, own_node = (_numbers(given.get(title, "")) for title in (_CPUS, _NODES, _OWN_NODE))
        if near_cpus:
            cpus[gpu] = near_cpus
        if own_node:
            memory_nodes[gpu] = own_node[0]
        # Grace lists its CPU's node and then those of GPU memory. Elsewhere a range means no affinity.
        if near_nodes and (own_node or given[_NODES].partition(",")[0].isdigit()):
            numa_nodes[gpu] = near_nodes[0]
    return matrix._replace(cpus=cpus, numa_nodes=numa_nodes, memory_nodes=memory_nodes)


def _numbers(word: str) -> tuple[int, ...]:
    try:
        return parse_list(word)
    except ValueError:
        return ()


_HEADING = r"(?=(?:[\w.-]+\s+)*?GPU0\s)(?=.*(?:Affinity|NIC\d|mlx\d))(?!.*\sX\b)(?=[\w\s.-]+$)[GNCm]"
_ROW = rf"GPU\d+\s+(?:X\s+)?{_CELL}\b|(?=.*\bGPU\d)(?=.*\b{_CELL}\b)(?:(?:{_DEVICE}|{_CELL}|X|N/A|[\d,-]+)(?:\s+|$))+$"
MATRIX = Tool(
    "nvidia-smi topo -m",
    parse_matrix,
    mark=f"{_HEADING}|{_ROW}",
    paste=InPaste(
        once=_HEADING,
        heading="GPU0",  # with no affinity columns, or wrapped before them, its heading could be another tool's
        body=rf"\s*(?:(?:NIC )?Legend:|NIC\d+[:\s]|(?:X|NV#|{_CELL})\s+=|(?:\S+\s+)?(?:X|{_CELL})(?:\s|$)"
        r"|(?:(?:[\d,-]+|N/A)(?:\s+|$))+$)|.*(?:Affinity|NUMA|Bridge|QPI|CPU\))",
    ),
)
