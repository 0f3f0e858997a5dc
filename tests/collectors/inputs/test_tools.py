"""What holds for every declared tool."""

import re

import pytest

from hostcheck.collectors.fact import Known
from hostcheck.collectors.inputs import masked_tree
from hostcheck.collectors.inputs.masking import Mask
from hostcheck.collectors.inputs.paste_runs import tool_of
from hostcheck.collectors.inputs.tools import all_tools
from hostcheck.collectors.sources.manifest import Manifest
from hostcheck.collectors.sources.tool import Tool
from hostcheck.collectors.sources.trees import MemoryTree
from tests.collectors import tool_texts
from tests.places import SHARED

TEXTS = [text for name, text in vars(tool_texts).items() if name.isupper() and isinstance(text, str)]
REAL = [path for path in sorted(SHARED.glob("samples/*/*")) if path.is_file() and path.stat().st_size < 300_000]
each_tool = pytest.mark.parametrize("tool", all_tools(), ids=lambda tool: tool.command)


@pytest.mark.parametrize("tool", [tool for tool in all_tools() if tool.keep], ids=lambda tool: tool.command)
def test_a_filter_keeps_all_that_its_parser_reads(tool):
    results = []
    for text in [*TEXTS, *(path.read_text(errors="replace") for path in REAL)]:
        whole, kept = Known(text, "").map(tool.parse), Known(text, "").map(tool.keep).map(tool.parse)
        assert kept == whole, text[:200]
        results.append(whole.or_none())
    assert any(results), "tool_texts.py has no sample of this tool"


@each_tool
def test_a_mark_has_no_group_and_a_secret_has_one(tool):
    assert re.compile(tool.mark).groups == re.compile(tool.paste.command_line).groups == 0
    assert all(re.compile(pattern).groups == 1 for pattern in (*tool.secrets.values(), *tool.names.values()))


def test_no_line_has_the_marks_of_two_tools():
    lines = {line.strip() for text in TEXTS for line in text.splitlines()}
    for line in filter(tool_of, lines):
        assert len([tool for tool in all_tools() if tool.mark and re.match(tool.mark, line)]) == 1, line


def test_no_two_tools_share_a_file():
    assert len({tool.file(netdev="rail0") for tool in all_tools()}) == len(all_tools())


def test_masking_replaces_the_secrets_of_a_tool_that_it_knows_nothing_else_of(monkeypatch):
    optics = Tool("optics {netdev}", str, secrets={"serial": r"Vendor SN\s*: (.*)"})
    monkeypatch.setattr("hostcheck.collectors.inputs.tools.all_tools", lambda: (optics,))
    tree = MemoryTree()
    tree.add_file("/commands/optics_rail0", b"Vendor PN : MMA4Z00\nVendor SN : MT2301FT0042\n")
    masked, _ = masked_tree.mask_snapshot(tree, Manifest(), Mask(b"key"))
    assert re.fullmatch(rb"Vendor PN : MMA4Z00\nVendor SN : serial-\w+\n", masked.files["/commands/optics_rail0"])
