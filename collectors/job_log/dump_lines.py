"""Finds RAS reports and py-spy dumps among a log's lines."""

from hostcheck.collectors.dumps.files import add_stacks
from hostcheck.collectors.dumps.ras import HEADING, RasReader
from hostcheck.collectors.dumps.records import Dumps
from hostcheck.collectors.dumps.stacks import StackReader
from hostcheck.collectors.job_log.blocks import Block

_RAS_MARKS = (HEADING, '"nccl_version": ', ") MISMATCH", ") INCOMPLETE", ") ERROR")
_STACK_MARKS = (" (idle)", " (active)", " (active+gil)", "Python v")


class DumpReader:
    """Finds RAS reports and stacks in a log. Only the blocks that have a dump, or follow one, are read line by line."""

    def __init__(self, dumps: Dumps, name: str) -> None:
        self._dumps, self._name = dumps, name
        self._ras, self._stacks = RasReader(), StackReader()
        self._had_stacks = False

    def read(self, block: Block) -> None:
        if self._ras.is_open or any(map(block.may_have, _RAS_MARKS)):
            for line in block.text.split("\n"):
                try:
                    self._ras.read(line, self._name)
                except ValueError as error:
                    self._dumps.left_out[self._name] = f"cannot read a RAS report in {self._name}: {error}"
        has_stacks = any(map(block.may_have, _STACK_MARKS))
        if has_stacks or self._had_stacks:
            for line in block.text.split("\n"):
                self._stacks.read(line)
        self._had_stacks = has_stacks

    def end(self) -> None:
        """Add what the file held to the dumps."""
        self._dumps.ras_reports.extend(self._ras.reports())
        add_stacks(self._dumps, self._stacks.stacks(), self._name)
