"""The output of nccl-tests and rccl-tests, as src/common.cu and src/util.cu have printed it since 2017.

#  Rank  0 Group  0 Pid 376189 on gpu-03 device  0 [0000:9d:00] NVIDIA H100 80GB HBM3
#       size         count      type   redop    root     time   algbw   busbw  #wrong     time   algbw   busbw ...
  1073741824     268435456     float     sum      -1    22715   47.27   91.59       0    22760   47.18   91.41 ...
# Out of bounds values : 0 OK
"""

import math
import re
import sys
from collections import Counter

from hostcheck.collectors.job_log.blocks import LONGEST_QUOTE, Block
from hostcheck.collectors.job_log.log import BenchmarkRow, BenchmarkRun, Line, Log, LogMessage

MOST_RUNS = 20_000
_SIZES_KEPT = 8
_MOST_WRONG_LINES = 3
_LONGEST_LINE = 1000
_SIGNS = (
    "# ",
    "Test ",
    "Out of bounds",
    " float",
    " double",
    " half",
    "float16",
    "int8",
    "int32",
    "int64",
    "f8e",
    "fp8_",
)

_NUMBER = r"-?\d{1,20}(?:\.\d{1,9})?(?:e[-+]\d\d)?"
_NOT_CHECKED = "-9"  # stands for N/A
_FIGURES = re.compile(rf"(?<!\S){_NUMBER}(?: +{_NUMBER})*(?!\S)")
_ROW = re.compile(
    r"(?<![\w.])(\d{1,15}) +\d{1,15} +(u?int(?:8|32|64)|half|float|double|bfloat16|f8e\dm\d|fp8_e\dm\d)"
    r"(?: +(sum|prod|max|min|avg|mulsum|none))?"
)
_RANK = re.compile(
    r"# +Rank +(\d{1,7}) +(?:Group +(\d{1,7}) +)?(?:Pid +\d+ +)?on +([\w.-]{1,255})"
    r" +device +\d+ +\[[^\]]*\] ?([\w ()-]*)"
)
_LAUNCHER_TAG = re.compile(r"\[[\w@.,-]{1,80}\] ?<std(?:out|err)>:|(?<= )\d{1,7}: ")
_DEBUG_LINE = re.compile(r"(?:[A-Za-z][\w.-]{0,80})?:\d+:\d+ \[-?\d+\] |[NR]CCL version")


class _Run:
    """A run while it is read."""

    def __init__(self, line: Line, collective: str | None) -> None:
        self.line, self.collective = line, collective
        self.hosts: dict[int, str] = {}  # by rank
        self.groups: set[str] = set()
        self.model = ""
        self.columns_per_half, self.halves, self.counts_wrong = 4, 2, False
        self.kind: tuple[str, str] | None = None  # of its first row: type and operation
        self.rows: dict[int, BenchmarkRow] = {}
        self.peak: BenchmarkRow | None = None
        self.ratio: float | None = None  # of bus bandwidth to algorithm bandwidth
        self.has_root_column = self.has_root = False
        self.checks_in_place: bool | None = None
        self.footers = 0
        self.wrong: list[Line] = []
        self.failure: Line | None = None
        self.below_minimum: Line | None = None

    def add_row(self, size: int, halves: list[list[float]], line: Line) -> None:
        _, algorithm, bus, *_ = max(halves, key=lambda half: half[2])
        row = BenchmarkRow(size, bus, line)
        if self.peak is None or bus > self.peak.bus_bandwidth:
            self.peak, self.ratio = row, bus / algorithm if algorithm >= 1 else None
        if size not in self.rows or bus > self.rows[size].bus_bandwidth:
            self.rows[size] = row
        if len(self.rows) > _SIZES_KEPT:
            del self.rows[min(self.rows)]
        if len(halves) == 2 and halves[0][3] >= 0:
            self.checks_in_place = halves[1][3] >= 0

    def record(self) -> BenchmarkRun:
        ratio = f"{self.ratio:.1f}" if self.ratio else ""
        collective = self.collective or self._implied_collective()
        return BenchmarkRun(
            line=self.line,
            collective=collective,
            columns=" ".join((*(self.kind or ()), "" if collective else ratio)).strip(),
            gpus=dict(Counter(self.hosts.values())),
            model=self.model,
            groups=len(self.groups) or 1,
            largest=self.rows,
            peak=self.peak,
            is_finished=self.footers > 0,
            is_mixed=self.footers > 1,
            wrong=tuple(self.wrong),
            failure=self.failure,
            below_minimum=self.below_minimum,
        )

    def _implied_collective(self) -> str | None:
        """Infer the collective, which the output does not name before June 2025.

        Each has its own ratio (doc/PERFORMANCE.md) and columns.
        """
        ranks = len(self.hosts) // (len(self.groups) or 1)
        if ranks < 2 or not self.ratio or not self.kind:
            return None
        share, reduces = (ranks - 1) / ranks, self.kind[1] not in ("", "none")
        # All-to-all and sendrecv check no in-place result.
        if self.checks_in_place is False:
            return "sendrecv" if reduces else "alltoall"
        if math.isclose(self.ratio, 2 * share, rel_tol=0.02) and (
            ranks > 2 or (self.checks_in_place and not self.has_root)
        ):
            return "all_reduce" if reduces else None
        if math.isclose(self.ratio, share, rel_tol=0.02) and self.checks_in_place and not self.has_root:
            return "reduce_scatter" if reduces else "all_gather"
        return None


class BenchmarkReader:
    """Reads one file, which may hold many runs."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._run: _Run | None = None
        self._named: str | None = None  # the collective of the run to come
        self._row: tuple[int, Line] | None = None  # a row whose figures are still to come, and its size
        self._figures: list[float] = []
        self._is_row_torn = False

    def read(self, block: Block) -> None:
        if not self._is_wanted(block):
            return
        at = 0
        for text in block.text.split("\n"):
            # Most lines of a log with NCCL_DEBUG are NCCL's alone.
            if self._row or "NCCL INFO" not in text or "   " in text or block.is_excerpt:
                self._read_line(text[:_LONGEST_LINE].replace("\t", " "), block, at)
            at += len(text) + 1

    def _is_wanted(self, block: Block) -> bool:
        if block.is_excerpt:
            return any(words in block.text for words in ("busbw", "nThread", " device ", "Out of bounds values"))
        if self._run and (not self._run.footers or block.may_have("Avg bus")):
            return bool(self._row) or any(words in block.text for words in _SIGNS)
        return block.may_have("nThread") or block.may_have("Collective test starting")

    def end_run(self) -> None:
        self._end_row()
        run, self._run = self._run, None
        if run is None or not (run.hosts or run.rows or run.failure or run.wrong):
            return
        if len(self._log.runs) < MOST_RUNS:
            self._log.runs.append(run.record())
        else:
            self._log.unread[run.line.file] = f"only the first {MOST_RUNS:,} runs of nccl-tests were judged"

    def _begin_run(self, line: Line) -> _Run:
        self.end_run()
        self._run, self._named = _Run(line, self._named), None
        return self._run

    def _read_line(self, text: str, block: Block, at: int) -> None:
        def quoted(start: int = 0) -> Line:
            return block.line(at, " ".join(text[start:].split())[:LONGEST_QUOTE])

        run = self._run
        if named := re.search(r"Collective test starting: (?:\S*/)?(\w{1,40}?)(?:_perf\w*)?\b", text):
            self._named = named[1]
        elif start := re.search(r"nThreads? \d+ nGpus \d+", text):
            self._begin_run(quoted(start.start()))
        elif rank := _RANK.search(text):
            if run is None or run.kind or int(rank[1]) in run.hosts:
                run = self._begin_run(quoted(rank.start()))
            self._add_rank(run, rank, quoted(rank.start()))
        elif "algbw" in text and "busbw" in text:
            if run is None or run.footers:
                run = self._begin_run(quoted())
            run.halves, run.counts_wrong = min(text.count("busbw"), 2), "#wrong" in text
            run.has_root_column = " root " in text
            run.columns_per_half = 8 if "i_min" in text else 4
        elif footer := re.search(r"Out of bounds values *: (\d+) (OK|FAILED)", text):
            run = run or self._begin_run(quoted(footer.start()))
            self._end_row()
            run.footers += 1
            if footer[2] == "FAILED":
                run.wrong = [*run.wrong[:_MOST_WRONG_LINES], quoted(footer.start())]
        elif run is None:
            return
        elif average := re.search(r"Avg bus bandwidth *: \S+ FAILED", text):
            run.below_minimum = quoted(average.start())
        elif failure := re.search(r"(?<![\w.-])[\w.-]+: Test (?:(?:NCCL|CUDA|HIP) failure|timeout)", text):
            run.failure = run.failure or quoted(failure.start())
        elif not run.footers:
            self._read_row(run, text, block, at)

    def _add_rank(self, run: _Run, rank: re.Match[str], line: Line) -> None:
        name = run.hosts[int(rank[1])] = sys.intern(rank[3])
        run.groups.add(rank[2] or "0")
        run.model = run.model or rank[4].strip()
        self._log.host(name).lines.setdefault(LogMessage("tested"), line)

    def _read_row(self, run: _Run, text: str, block: Block, at: int) -> None:
        """Read a row of results, or a piece of one.

        A row is written in three pieces, and a launcher's tag or a line of NCCL's can come between them.
        """
        if row := _ROW.search(text):
            self._end_row()
            run.kind = run.kind or (row[2], row[3] or "")
            self._row, self._is_row_torn = (int(row[1]), block.line(at, " ".join(row[0].split()))), False
            text = text[row.end() :]
        elif self._row is None:
            return
        text, *debug = _DEBUG_LINE.split(_LAUNCHER_TAG.sub(" ", text).replace("N/A", f" {_NOT_CHECKED} "), maxsplit=1)
        self._is_row_torn = self._is_row_torn or bool(debug)
        found = _FIGURES.search(re.sub(r'[",\r]', " ", text))
        figures = [float(word) for word in found[0].split()] if found else []
        if row and figures and (run.has_root_column or len(figures) % 4 == 1):
            run.has_root = figures.pop(0) >= 0
        if len(figures) % 4 == 0:
            self._figures += figures
        if len(self._figures) >= run.columns_per_half * run.halves:
            self._end_row()

    def _end_row(self) -> None:
        row, run, figures = self._row, self._run, self._figures
        self._row, self._figures = None, []
        if row is None or run is None:
            return
        size, line = row
        halves = [figures[start : start + 4] for start in range(0, len(figures), run.columns_per_half)][: run.halves]
        # No collective's bus bandwidth is over twice its algorithm's, so such figures are another program's.
        halves = [half for half in halves if half[0] >= 0 and 0 <= half[2] <= 2.1 * half[1] + 0.02]
        if not (halves := [half for half in halves if half[3].is_integer() or not run.counts_wrong]):
            return
        run.add_row(size, halves, line._replace(text=f"{size} bytes at {max(half[2] for half in halves):g} GB/s"))
        wrong = sum(half[3] for half in halves if half[3] > 0)
        if wrong and run.counts_wrong and not self._is_row_torn and len(run.wrong) < _MOST_WRONG_LINES:
            run.wrong.append(line._replace(text=f"{wrong:.10g} wrong values at {size} bytes"))
