"""Masks a snapshot's files, links and listings."""

import ipaddress
import json
import posixpath
import re
from collections.abc import Iterator
from typing import Any

from hostcheck.collectors.fact import Known
from hostcheck.collectors.inputs.launch_hosts import hosts_in_variables
from hostcheck.collectors.inputs.masking import Mask
from hostcheck.collectors.inputs.public_words import words_in
from hostcheck.collectors.inputs.tools import all_tools, tool_of_file
from hostcheck.collectors.libraries import VARIABLE_PREFIXES
from hostcheck.collectors.machine.pci_config import extended_capabilities
from hostcheck.collectors.nic.tools.lldpctl import LLDPCTL
from hostcheck.collectors.sources.manifest import Manifest
from hostcheck.collectors.sources.tool import Tool
from hostcheck.collectors.sources.trees import MemoryTree

_SERIAL_NUMBER_CAPABILITY = 0x0003
_HEARD = "/queries/lldp_"  # lldpctl's text, as a JSON string
_VERSION_FILES = ("/fw_ver", "/osrelease", "/bios_version", "/vbios_version", "/board_id")
_PROSE_FILES = (".err", "/kmsg.json", "/nvidia/version")
# Only the kernel, its drivers and hostcheck choose these names. All other paths are free text.
_SYSTEM_PATH = re.compile(
    r"(?:/proc/\w+/root)?/(?:sys(?!/fs/cgroup/)|dev(?!/shm/)|commands|queries|proc(?!/\w+/(?:root|cwd)/))(?:/|$)"
)
# Only the kernel and the vendors' tools write these files. All other files are free text.
_SYSTEM_FILE = re.compile(
    r"(?:/proc/\w+/root)?/(?:sys/|commands/|queries/"
    r"|proc/(?:driver/|sys/(?!kernel/hostname)|(?:\w+/)?(?:cpuinfo|meminfo|modules|limits|status|net/)))"
)
# These words identify no one, and collectors look for them in paths.
_PUBLIC_NAMES = {
    *("localhost", "localdomain", "root", "user", "home", "etc", "usr", "var", "run", "opt", "lib", "lib64", "boot"),
    *("proc", "sys", "dev", "nvidia", "nccl", "rccl", "conf", "so", "local", "python", "python3", "kubernetes"),
}
_LIBRARY_VARIABLE = re.compile(rf"(?<![^\0\n])(?:{'|'.join(VARIABLE_PREFIXES)})[A-Z0-9_]*(?==)")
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
    """Teach `mask` the snapshot's names, and return the masked snapshot.

    The caller masks the manifest's config and state.
    """
    texts = {path: _text(content) for path, content in tree.files.items() if not _is_config_space(path)}
    texts |= {path: _heard_text(text) for path, text in texts.items() if path.startswith(_HEARD)}
    paths = [*tree.files, *tree.links, *tree.links.values(), *manifest.misses, *(manifest.listings or ())]
    paths += (f"{_POD_LOGS}/{name}" for name in (manifest.listings or {}).get(_POD_LOGS, ()))
    mask.set_names(dict(_names(texts, "\n".join(paths), manifest.hostname)))

    mask.allow(_system_words([path for path in paths if _SYSTEM_PATH.match(path)], texts, mask))

    def path_of(path: str) -> str:
        return _masked_path(path, bool(_SYSTEM_PATH.match(path)), mask)

    masked = MemoryTree()
    for path, content in tree.files.items():
        new = _masked_text(path, texts[path], mask) if path in texts else _without_serial(content or b"")
        masked.add_file(path_of(path), new)
    for path, target in tree.links.items():
        is_system = _SYSTEM_PATH.match(posixpath.normpath(posixpath.join(posixpath.dirname(path), target)))
        masked.add_link(path_of(path), _masked_path(target, bool(is_system), mask))
    # The state quotes the tools, and their words are in the snapshot anyway.
    outputs = [content for path, content in masked.files.items() if path.startswith(("/commands/", "/queries/"))]
    mask.allow(words_in(" ".join(map(_text, outputs))))
    hostname = manifest.hostname and mask.text(manifest.hostname)
    listings = {}
    for folder, names in (manifest.listings or {}).items():
        masked_folder = path_of(folder)
        listings[masked_folder] = sorted(path_of(f"{folder}/{name}").rpartition("/")[2] for name in names)
    misses = {}
    for key, why in manifest.misses.items():
        verb, _, path = key.partition(" ")
        masked_key = f"{verb} {path_of(path)}"
        misses[masked_key] = why and mask.text(why, False)
    return masked, manifest._replace(hostname=hostname, listings=listings, misses=misses)


def _masked_path(path: str, is_system: bool, mask: Mask) -> str:
    if is_system:
        return "/".join(mask.text(part, False) for part in path.split("/"))
    return mask.free_text(path)


def _system_words(paths: list[str], texts: dict[str, str], mask: Mask) -> set[str]:
    """Return the words in the names of the devices, the kernel and the libraries' variables."""
    names = {part for path in paths for part in path.split("/")}
    words = words_in(" ".join(mask.text(name, False) for name in names))
    # NCCL matches a device by any beginning of its name.
    for device in set(re.findall(r"/(?:net|infiniband)/([^/\n]+)", "\n".join(paths))):
        name = mask.text(device, False)
        words |= words_in(" ".join(name[: end + 1] for end in range(len(name))))
    variables = [name for text in texts.values() for name in _LIBRARY_VARIABLE.findall(text)]
    return words | words_in(" ".join([*variables, texts.get("/proc/sys/kernel/osrelease", "")]))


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
    elif not _SYSTEM_FILE.match(path):
        text = mask.free_text(text)
    elif not path.endswith(_VERSION_FILES) and not (path.startswith("/sys/module/") and path.endswith("/version")):
        text = mask.text(text, path.endswith(_PROSE_FILES))
    return text.encode(errors="surrogateescape")


def _masked_output(tool: Tool[Any], text: str, mask: Mask) -> str:
    """Replace each secret whole, and the unknown words of free text."""
    patterns = {**tool.secrets, "": tool.free_text} if tool.free_text else tool.secrets
    spans = [(match.span(1), kind) for kind, pattern in patterns.items() for match in re.finditer(pattern, text)]
    parts, position = [], 0
    for (start, end), kind in sorted(spans):
        new = mask.alias(kind, text[start:end]) if kind else mask.free_text(text[start:end])
        parts += [mask.text(text[position:start], tool.is_prose), new]
        position = end
    return "".join([*parts, mask.text(text[position:], tool.is_prose)])


def _without_serial(config: bytes) -> bytes:
    space = bytearray(config.ljust(4096 + 12, b"\0"))
    for kind, offset in list(extended_capabilities(bytes(space))):
        if kind == _SERIAL_NUMBER_CAPABILITY:
            space[offset + 4 : offset + 12] = bytes(8)
    return bytes(space[: len(config)])
