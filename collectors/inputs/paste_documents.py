"""Finds the XML and JSON documents in a paste."""

import json
import re

from hostcheck.collectors.inputs.paste_tools import Tool

NVIDIA_QUERY = Tool("nvidia-smi_-q_-x", "", checker="gpu.tools.nvidia_query.parse_query")
_TOPOLOGY = Tool("lstopo_--of_xml", "", checker="machine.tools.topology_xml.parse_topology_xml")
_XML_START = re.compile(r"(?:^[ \t]*|(?<=>))(<(nvidia_smi_log|system|topology)[\s>])", re.MULTILINE)
_JSON_START = re.compile(r'^[ \t]*(\{\s*"|\[\s*\{)', re.MULTILINE)
_JSON_TOOLS = {
    r'"card\d+"\s*:': Tool("rocm-smi_--json", "", checker="gpu.tools.rocm_smi.parse_rocm_smi_json"),
    r'"links"\s*:[^]]{0,400}"bdf"\s*:': Tool(
        "amd-smi_topology_--json", "", checker="gpu.tools.amd_smi.parse_topology_json"
    ),
    r'"lqpn"\s*:': Tool("rdma_-j_res_show_qp", ""),
}

Documents = list[tuple[Tool, str]]


def take_documents(text: str) -> tuple[Documents, str]:
    """The documents, and the text around them. Raises ValueError."""
    xml, text = _take_xml(text)
    others, text = _take_json(text)
    return xml + others, text


def _take_xml(text: str) -> tuple[Documents, str]:
    documents, around, position = [], [], 0
    while start := _XML_START.search(text, position):
        end = re.compile(rf"</{start[2]}\s*>").search(text, start.end())
        if not end:
            raise ValueError(f"its XML is cut short: <{start[2]}> is never closed")
        tool = NVIDIA_QUERY if start[2] == "nvidia_smi_log" else _TOPOLOGY
        documents.append((tool, text[start.start(1) : end.end()]))
        around.append(text[position : start.start()])
        position = end.end()
    return documents, "\n".join([*around, text[position:]])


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
        if tool := _json_tool(document):
            documents.append((tool, document))
        around.append(text[position : start.start()])
        position = end
    return documents, "\n".join([*around, text[position:]])


def _json_tool(text: str) -> Tool | None:
    return next((tool for key, tool in _JSON_TOOLS.items() if re.search(key, text)), None)
