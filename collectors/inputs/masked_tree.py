"""Masks a snapshot's files, links and listings."""

import ipaddress
import json
import re
from collections.abc import Iterator
from typing import Any

from hostcheck.collectors.fact import Known
from hostcheck.collectors.inputs.launch_hosts import hosts_in_variables
from hostcheck.collectors.inputs.masking import Mask
from hostcheck.collectors.inputs.tools import all_tools, tool_of_file
from hostcheck.collectors.machine.pci_config import extended_capabilities
from hostcheck.collectors.nic.tools.lldpctl import LLDPCTL
from hostcheck.collectors.sources.manifest import Manifest
from hostcheck.collectors.sources.tool import Tool
from hostcheck.collectors.sources.trees import MemoryTree

_SERIAL_NUMBER_CAPABILITY = 0x0003
_HEARD = "/queries/lldp_"  # lldpctl's text, as a JSON string
_VERSION_FILES = ("/fw_ver", "/osrelease", "/bios_version", "/vbios_version", "/board_id")
_PROSE_FILES = ("/environ", "/maps", "/comm", "/stat", "/hostname", ".err", "/kmsg.json", "/nvidia/version")
_SYSTEM_PATH = re.compile(r"/(?:sys|dev|commands|queries|proc(?!/\w+/root/(?!sys/)))(?:/|$)")
# They identify no one, and collectors look for them in paths.
_PUBLIC_NAMES = {
    *("localhost", "localdomain", "root", "user", "home", "etc", "usr", "var", "run", "opt", "lib", "lib64", "boot"),
    *("proc", "sys", "dev", "nvidia", "nccl", "rccl", "conf", "so", "local", "python", "python3", "kubernetes"),
}
_BUILD_HOST = r"\([\w.-]+@([\w.-]+)\)"  # who built a module
_POD_LOGS = "/var/log/pods"
# A pod's name is also its host name. One that is a single word, as `cuda`, may be part of a library's.
_POD_NAME = rf"{_POD_LOGS}/[a-z0-9-]+_([a-z0-9.]+-[a-z0-9.-]+)_"
_USERS = (
    r"/(?:home\d*|[Uu]sers?|u)/([\w.@-]+)",
    r"(?:\bHOME=|user:x:\d+:::)/[^\0\n:]+/([\w.@-]+)/?(?=[\0\n:])",
    r"\(([\w.-]+)@[\w.-]+\)",
)


def mask_snapshot(tree: MemoryTree, manifest: Manifest, mask: Mask) -> tuple[MemoryTree, Manifest]:
    """Teaches `mask` the snapshot's names. The manifest's config and state are left to the caller."""
    texts = {path: _text(content) for path, content in tree.files.items() if not _is_config_space(path)}
    texts |= {path: _heard_text(text) for path, text in texts.items() if path.startswith(_HEARD)}
    paths = [*tree.files, *tree.links, *tree.links.values(), *manifest.misses, *(manifest.listings or ())]
    paths += (f"{_POD_LOGS}/{name}" for name in (manifest.listings or {}).get(_POD_LOGS, ()))
    mask.set_names(dict(_names(texts, "\n".join(paths), manifest.hostname)))

    def path_of(path: str) -> str:
        return mask.text(path, not _SYSTEM_PATH.match(path))

    masked = MemoryTree()
    for path, content in tree.files.items():
        new = _masked_text(path, texts[path], mask) if path in texts else _without_serial(content or b"")
        masked.add_file(path_of(path), new)
    for path, target in tree.links.items():
        masked.add_link(path_of(path), mask.text(target, not _SYSTEM_PATH.match(path)))
    misses = ((key.partition(" "), why) for key, why in manifest.misses.items())
    return masked, manifest._replace(
        hostname=manifest.hostname and mask.text(manifest.hostname),
        listings={
            path_of(folder): sorted(path_of(f"{folder}/{name}").rpartition("/")[2] for name in names)
            for folder, names in (manifest.listings or {}).items()
        },
        misses={f"{verb} {path_of(path)}": why and mask.text(why, False) for (verb, _, path), why in misses},
    )


def _is_config_space(path: str) -> bool:
    return path.startswith("/sys/") and path.endswith("/config")


def _text(content: bytes | None) -> str:
    return (content or b"").decode(errors="surrogateescape")


def _names(texts: dict[str, str], paths: str, hostname: str | None) -> Iterator[tuple[str, str]]:
    everything = [paths, *(text for path, text in texts.items() if not path.startswith("/sys/"))]

    def find(*patterns: str) -> list[str]:
        return [name for pattern in patterns for text in everything for name in re.findall(pattern, text)]

    def with_domains(kind: str, names: list[str]) -> Iterator[tuple[str, str]]:
        for name in filter(_is_no_address, names):
            short, _, domain = name.partition(".")
            yield from ((short, kind), (domain, "domain"))

    hosts = [
        *find(_BUILD_HOST, *_tools_names("host")),
        hostname or "",
        texts.get("/proc/sys/kernel/hostname", "").strip(),
    ]
    settings = [text for path, text in texts.items() if not _SYSTEM_PATH.match(path) or path.endswith("/environ")]
    found = [
        *((name, "user") for name in find(*_USERS)),
        *((name, "name") for name in find(_POD_NAME)),
        *with_domains("switch", find(*_tools_names("switch"))),
        *with_domains("host", [*hosts, *hosts_in_variables(settings, hosts)]),
        (texts.get("/proc/sys/kernel/random/boot_id", "").strip(), "boot"),
    ]
    return ((name, kind) for name, kind in found if re.search("[^0-9.]", name) and name.lower() not in _PUBLIC_NAMES)


def _is_no_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return True
    return False


def _tools_names(kind: str) -> list[str]:
    return [tool.names[kind] for tool in all_tools() if kind in tool.names]


def _heard_text(answer: str) -> str:
    return Known(answer, "").map_json(lambda text: str(json.loads(text))).assuming("")


def _masked_text(path: str, text: str, mask: Mask) -> bytes:
    if path.startswith(_HEARD):
        text = json.dumps(_masked_output(LLDPCTL, text, mask))
    elif path.startswith("/commands/") and (tool := tool_of_file(path.removeprefix("/commands/"))):
        text = _masked_output(tool, text, mask)
    elif not path.endswith(_VERSION_FILES) and not (path.startswith("/sys/module/") and path.endswith("/version")):
        text = mask.text(text, path.endswith(_PROSE_FILES) or not _SYSTEM_PATH.match(path))
    return text.encode(errors="surrogateescape")


def _masked_output(tool: Tool[Any], text: str, mask: Mask) -> str:
    """A secret is free text, such as a port's description, so it is replaced whole."""
    secrets = [(match.span(1), kind) for kind, pattern in tool.secrets.items() for match in re.finditer(pattern, text)]
    parts, position = [], 0
    for (start, end), kind in sorted(secrets):
        parts += [mask.text(text[position:start], tool.is_prose), mask.alias(kind, text[start:end])]
        position = end
    return "".join([*parts, mask.text(text[position:], tool.is_prose)])


def _without_serial(config: bytes) -> bytes:
    space = bytearray(config.ljust(4096 + 12, b"\0"))
    for kind, offset in list(extended_capabilities(bytes(space))):
        if kind == _SERIAL_NUMBER_CAPABILITY:
            space[offset + 4 : offset + 12] = bytes(8)
    return bytes(space[: len(config)])
