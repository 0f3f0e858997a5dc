"""Finds the XML and JSON documents in a paste."""

import json
import re
from typing import Any

from hostcheck.collectors.inputs.tools import all_tools
from hostcheck.collectors.sources.tool import Tool

_XML_TOOLS = {root: tool for tool in all_tools() for root in tool.paste.xml_roots}
_XML_START = re.compile(rf"(?:^[ \t]*|(?<=>))(<({'|'.join(_XML_TOOLS)})[\s>])", re.MULTILINE)
_JSON_START = re.compile(r'^[ \t]*(\{\s*"|\[\s*\{)', re.MULTILINE)
_JSON_TOOLS = {tool.paste.json_mark: tool for tool in all_tools() if tool.paste.json_mark}
# This matches a line of a document even if a host's label comes before it.
DOCUMENT_LINE = re.compile(rf"\s*(?:</(?:{'|'.join(_XML_TOOLS)})>|\{{?(?:{'|'.join(_JSON_TOOLS)}))")

Documents = list[tuple[Tool[Any], str, str]]  # each with the line above it, which may be its command line


def take_documents(text: str) -> tuple[Documents, str]:
    """Return the XML and JSON documents in a text, and the text around them. Raises ValueError."""
    xml, text = _take_xml(text)
    others, text = _take_json(text)
    return xml + others, text


def _take_xml(text: str) -> tuple[Documents, str]:
    documents, around, position = [], [], 0
    while start := _XML_START.search(text, position):
        end = re.compile(rf"</{start[2]}\s*>").search(text, start.end())
        if not end:
            raise ValueError(f"its XML is cut short: <{start[2]}> is never closed")
        documents.append((_XML_TOOLS[start[2]], text[start.start(1) : end.end()], ""))
        around.append(text[position : start.start()])
        position = end.end()
    rest = "\n".join([*around, text[position:]])
    return documents, re.sub(r"<!--[^<>]*-->", "", rest) if documents else rest


def _take_json(text: str) -> tuple[Documents, str]:
    documents, around, position = [], [], 0
    while start := _JSON_START.search(text, position):
        try:
            _, end = json.JSONDecoder().raw_decode(text, start.start(1))
        except (ValueError, RecursionError) as error:
            if tool := _json_tool(text[start.start() :]):
                raise ValueError(f"the JSON of `{tool.title}` is cut short or damaged ({error})") from None
            break
        document = text[start.start(1) : end]
        around.append(text[position : start.start()])
        if tool := _json_tool(document):
            documents.append((tool, document, around[-1].rstrip().rpartition("\n")[2]))
        else:  # After a prompt, which ends any run, one line stands for it among those not understood.
            around.append(f"$ \nJSON {' '.join(document[:200].split())[:40]!a}")
        position = end
    return documents, "\n".join([*around, text[position:]])


def _json_tool(text: str) -> Tool[Any] | None:
    return next((tool for key, tool in _JSON_TOOLS.items() if re.search(key, text)), None)
