"""Parses the status report of NCCL's RAS, as `ncclras` prints it in text or JSON.

The formats are those of NCCL's `src/ras/client_support.cc`, from 2.24 on.
"""

import re
from collections import deque
from typing import Any

from hostcheck.collectors.dumps.documents import MAX_DUMP, is_json, name_of, number_of, read_documents
from hostcheck.collectors.dumps.records import Communicator, RasCount, RasProcess, RasRank, RasReport

HEADING = "Job summary"
# The values of ncclResult_t, and the words that the text report has for them.
_IN_PROGRESS = 7
_ERRORS = {
    1: "Unhandled CUDA error",
    2: "System error",
    3: "Internal error",
    4: "Invalid argument",
    5: "Invalid usage",
    6: "Remote process error",
}
_MOST_FOREIGN_LINES = 5000  # after this many lines of other output, a report has ended
_JSON_HEAD = 10  # lines, within which the communicators begin
_JSON_START = re.compile(r'"nccl_version": "[^"]{1,64}",$')
_JSON_LINE = re.compile(r'(?:[^"{]*\s)?("\w{1,64}": .{1,200}|[][{}],?)')
_NUMBER = r"(\d{1,19})"
_TOTALS = re.compile(rf"(?<!\S)\d+\s+\d+\s+{_NUMBER}$")
_GROUP_ROW = re.compile(rf"(?<!\S){_NUMBER}\s+\d+\s+\d+\s+[\d-]+\s+{_NUMBER}\s+\d+\s+[A-Z,]+\s+[A-Z,]+$")
_SECTION = re.compile(rf"(?:#{_NUMBER}-\d+ \(([0-9a-f]{{1,16}})\) |(?<!\S))(INCOMPLETE|DEAD|ERROR|MISMATCH|TIMEOUT)$")
_PROCESS = re.compile(rf"[Pp]rocess {_NUMBER} on node (\S{{1,64}})")
_RANK = re.compile(rf"\bRank {_NUMBER} (?:.{{1,100}} )?-- (?:GPU {_NUMBER})?")
_COLLECTIVE = re.compile(r"ranks have different (?:(\w{1,40}) operation counts|status)")
_LAUNCHED = re.compile(rf"(?:{_NUMBER} ranks have|Rank \d+ has) (?:launched up to operation {_NUMBER}|not launched)")
_STATE = re.compile(r"\b(?:have|has) status ([A-Z]{1,16})")
_REPORTED = re.compile(r"(?:\d ranks|Rank \d+) reported (.{1,60}?)(?: --|$)")


def parse_ras(text: str) -> list[RasReport]:
    """Return the reports in the text, or the last two of the text form. Raises ValueError if its JSON is damaged."""
    if is_json(text) and HEADING not in text:
        return read_documents(text, _from_json)
    reader = RasReader()
    for line in text.splitlines():
        reader.read(line)
    return reader.reports()


def _from_json(document: Any) -> RasReport:
    communicators, unresponsive, dead = [], {}, {}
    for fields in document["communicators"]:
        communicators.append(_communicator_from_json(fields))
        for member in fields["missing_ranks"]:
            process = _rank_from_json(member).process
            if process and member["status"]["unresponsive"]:
                unresponsive[process] = True
            if process and member["status"]["considered_dead"]:
                dead[process] = True
    gpus = {(rank.process, rank.gpu) for communicator in communicators for rank in communicator.ranks}
    report = RasReport(len(gpus) or None, tuple(communicators), tuple(unresponsive), tuple(dead), bool(communicators))
    return report._replace(timestamp=name_of(document.get("timestamp", "")))


def _communicator_from_json(fields: Any) -> Communicator:
    ranks, errors, states = [], {}, {}
    launched: dict[str, dict[int, list[RasRank]]] = {}
    for member in fields["ranks"]:
        ranks.append(rank := _rank_from_json(member))
        for code in (member["status"]["init_state"], member["status"]["async_error"]):
            if code in _ERRORS:
                errors[rank] = _ERRORS[code]
        if state := _state_from_json(member["status"]):
            states[rank] = state
        for collective, count in member["collective_counts"].items():
            launched.setdefault(name_of(collective), {}).setdefault(number_of(count), []).append(rank)
    counts = {}
    for collective, by_count in launched.items():
        counts[collective] = tuple(RasCount(count, len(group), tuple(group)) for count, group in by_count.items())
    missing = []
    for member in fields["missing_ranks"]:
        ranks.append(rank := _rank_from_json(member))
        if member["status"]["unresponsive"]:
            missing.append(rank)
        else:
            states[rank] = "NOCOMM"
    name, size = name_of(fields["hash"]).removeprefix("0x").zfill(16), number_of(fields["size"])
    return Communicator(name, size, tuple(ranks), tuple(missing), errors, states if len(states) < size else {}, counts)


def _state_from_json(status: Any) -> str | None:
    if status["abort_flag"]:
        return "ABORT"
    if status["finalize_called"] or status["destroy_flag"]:
        return "FINALIZE"
    return "INIT" if status["init_state"] == _IN_PROGRESS else None


def _rank_from_json(member: Any) -> RasRank:
    process = RasProcess(name_of(member["host"]), number_of(member["pid"]))
    return RasRank(number_of(member["rank"]), process if process.pid >= 0 else None, number_of(member["nvml_dev"]))


class _Problems:
    """What the text says of one communicator so far."""

    def __init__(self, size: int | None) -> None:
        self.size = size
        self.ranks: dict[RasRank, None] = {}
        self.missing: list[RasRank] = []
        self.errors: dict[RasRank, str] = {}
        self.states: dict[RasRank, str] = {}
        self.counts: dict[str, list[tuple[int, int, list[RasRank]]]] = {}

    def as_communicator(self, name: str) -> Communicator:
        counts = {}
        for collective, groups in self.counts.items():
            counts[collective] = tuple(RasCount(launched, size, tuple(ranks)) for launched, size, ranks in groups)
        return Communicator(name, self.size, tuple(self.ranks), tuple(self.missing), self.errors, self.states, counts)


class _Report:
    """One text report, while it is read."""

    def __init__(self, origin: str) -> None:
        self.report = RasReport(None, (), has_data=False, is_complete=False, origin=origin)
        self.sizes: dict[int, int] = {}  # by the number of a row in the table of communicators
        self.problems: dict[str, _Problems] = {}  # by the communicator's hash
        self.processes: dict[str, list[RasProcess]] = {"INCOMPLETE": [], "DEAD": []}
        self.is_past_summary = False
        self.section = self.error = self.state = self.collective = ""
        self.current: _Problems | None = None

    def read(self, line: str) -> bool:
        if "Communicators..." in line:
            self.is_past_summary = True
        elif not self.is_past_summary and (totals := _TOTALS.search(line)):
            self.report = self.report._replace(gpus=int(totals[1]) or None)  # The last row has the totals.
        elif row := _GROUP_ROW.search(line):
            self.sizes[int(row[1])] = int(row[2])
        elif line.endswith("Warnings"):
            self.report = self.report._replace(is_complete=True)
        elif section := _SECTION.search(line):
            self.section, self.current = section[3], None
            self.error = self.state = self.collective = ""
            if section[2]:
                self.current = self.problems.setdefault(section[2], _Problems(self.sizes.get(int(section[1]))))
        elif self.current:
            return self._read_detail(line, self.current)
        elif self.section in self.processes and (process := _process_in(line)):
            self.processes[self.section].append(process)
        else:
            return False
        return True

    def _read_detail(self, line: str, problems: _Problems) -> bool:
        if heading := _COLLECTIVE.search(line):
            self.collective, self.state = heading[1] or "", ""
        if state := _STATE.search(line):
            self.state = state[1]
        if (count := _LAUNCHED.search(line)) and self.collective:
            problems.counts.setdefault(self.collective, []).append((int(count[2] or 0), int(count[1] or 1), []))
        if reported := _REPORTED.search(line):
            self.error = reported[1]
        if not (named := _RANK.search(line)):
            return bool(heading or state or count or reported)
        rank = RasRank(int(named[1]), _process_in(line), int(named[2]) if named[2] else None)
        problems.ranks[rank] = None
        if self.section == "INCOMPLETE":
            problems.missing.append(rank)
        elif self.error:
            problems.errors[rank] = self.error
        elif self.state and self.state != "RUNNING":
            problems.states[rank] = self.state
        elif self.collective in problems.counts:
            problems.counts[self.collective][-1][2].append(rank)
        return True

    def finished(self) -> RasReport:
        dead = tuple(self.processes["DEAD"])
        return self.report._replace(
            communicators=tuple(problems.as_communicator(name) for name, problems in self.problems.items()),
            unresponsive=tuple(dict.fromkeys((*self.processes["INCOMPLETE"], *dead))),
            dead=dead,
            has_data=bool(self.sizes or self.problems),
        )


def _process_in(line: str) -> RasProcess | None:
    match = _PROCESS.search(line)
    return RasProcess(match[2], int(match[1])) if match else None


class RasReader:
    """Reads the reports in a log line by line, and keeps the last two. A line may have any prefix."""

    def __init__(self) -> None:
        self._reports: deque[RasReport] = deque(maxlen=2)
        self._text: _Report | None = None
        self._json: list[str] = []  # the lines of a JSON report that has not ended yet
        self._origin, self._depth, self._size, self._foreign_lines = "", 0, 0, 0

    @property
    def is_open(self) -> bool:
        """True if the next lines may belong to a report that has begun."""
        return bool(self._text or self._json)

    def read(self, line: str, origin: str = "") -> None:
        """Read one line. Raises ValueError if a report is damaged or too long, and can then go on with the next."""
        line = line.rstrip()
        if line.endswith(HEADING):
            self._begin(origin)
            self._text = _Report(origin)
        elif first := _JSON_START.search(line):
            self._begin(origin)
            self._json, self._depth = ["{", first[0]], 1
        elif not self.is_open and (section := _SECTION.search(line)) and section[2]:  # an excerpt
            self._begin(origin)
            self._text = _Report(origin)
            self._text.is_past_summary = True
            self._text.read(line)
        elif self._text.read(line) if self._text else self._read_json(line):
            self._size, self._foreign_lines = self._size + len(line), 0
        else:
            self._foreign_lines += 1
        if self.is_open and self._size > MAX_DUMP:
            self._text, self._json = None, []
            raise ValueError(f"a RAS report in it is over {MAX_DUMP >> 20} MiB")
        if self._foreign_lines > _MOST_FOREIGN_LINES:
            self._end()

    def reports(self) -> list[RasReport]:
        """End the input, and return the reports. One whose JSON is cut short has no data and is not complete."""
        self._end()
        return list(self._reports)

    def _begin(self, origin: str) -> None:
        self._end()
        self._origin, self._size, self._foreign_lines = origin, 0, 0

    def _end(self) -> None:
        if self._text and self._text.is_past_summary:  # Other programs print "Job summary" too.
            self._reports.append(self._text.finished())
        if any('"communicators' in line for line in self._json[:_JSON_HEAD]):
            self._reports.append(RasReport(None, (), has_data=False, is_complete=False, origin=self._origin))
        self._text, self._json = None, []

    def _read_json(self, line: str) -> bool:
        if not self._json or not (part := _JSON_LINE.fullmatch(line)):
            return False
        self._json.append(part[1])
        self._depth += sum(map(part[1].count, "{[")) - sum(map(part[1].count, "}]"))
        if self._depth <= 0:
            lines, self._json = self._json, []
            if any('"communicators' in line for line in lines[:_JSON_HEAD]):  # Other programs print a version too.
                reports = read_documents("".join(lines), _from_json)
                self._reports.extend(report._replace(origin=self._origin) for report in reports)
        return True
