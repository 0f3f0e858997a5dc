"""Presents a sos report as a capture. Host files already stand at their own paths there."""

import io
from typing import Any

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.fact import Unseen
from hostcheck.collectors.sources import account, manifest
from hostcheck.collectors.sources.account import InputAccount, Read, Unread
from hostcheck.collectors.sources.base import MAX_READ_BYTES
from hostcheck.collectors.sources.capture import Capture
from hostcheck.collectors.sources.tool import Tool, match_template
from hostcheck.collectors.sources.trees import MemoryTree, Tree

FOLDER = "sos_commands"
_HOSTNAME = f"/{FOLDER}/host/hostname"
_NOT_A_JOB = "a sos report has only that of sos itself"
_OWN_FILES = ("environ", "limits", "status", "cpuset", "cgroup")
_BULK = ("var/log/", "var/crash/", "sos_logs/", "sos_reports/", "sys/kernel/debug/tracing/")


def is_bulk(path: str) -> bool:
    """Return whether an archive's member is one of the large logs and outputs that are never read."""
    if "sos" not in path and "/var/" not in path:
        return False
    if command := path.partition(f"/{FOLDER}/")[2]:
        return not (_tool_at(command) or path.endswith(_HOSTNAME))
    return path[1:].startswith(_BULK) or path[1:].partition("/")[2].startswith(_BULK)


def _tool_at(place: str) -> tuple[Tool[Any], str] | None:
    """Return the tool whose output a report has at "<plugin>/<file>", and that output's name in commands/."""
    from hostcheck.collectors.inputs.tools import all_tools

    for tool in all_tools():
        for template in tool.sos:
            if (arguments := match_template(template, place)) is not None:
                return tool, tool.file(**arguments)
    return None


class SosTree:
    """The report, with a `commands/` of links into it and a `capture.json`."""

    def __init__(self, report: Tree, name: str) -> None:
        self._report = report
        self._added = MemoryTree()
        self._added.add_folder("/commands")
        files = Capture(report, name)  # which keeps links inside the report
        read, unread, unused = [], [], 0
        for plugin in files.listing(f"/{FOLDER}").assuming([]):
            for file in files.listing(f"/{FOLDER}/{plugin}").assuming([]):
                if not (found := _tool_at(f"{plugin}/{file}")):
                    unused += 1
                elif lacks := self._add_output(files, f"/{FOLDER}/{plugin}/{file}", *found):
                    unread.append(Unread(f"{plugin}/{file}", lacks))
                else:
                    read.append(Read(name, found[0].title))
        aside = (Unread(name, f"{unused} outputs that no rule uses"),) if unused else ()
        self._added.add_file(
            account.PATH, InputAccount(tuple(dict.fromkeys(read)), tuple(unread), aside).to_json().encode()
        )
        misses = {f"read /proc/self/{file}": _NOT_A_JOB for file in _OWN_FILES}
        misses["list /proc"] = "a sos report has only some of the processes, and none of their environments"
        self._added.add_file(
            manifest.PATH, manifest.Manifest(files.attribute(_HOSTNAME).or_none(), misses=misses).to_bytes()
        )

    def _add_output(self, files: Capture, path: str, tool: Tool[Any], file: str) -> str:
        """Add a tool's output to the capture. Return a description of the part that cannot be read, or ""."""
        is_tailed = files.link(path).assuming("").endswith(".tailed")
        if is_tailed and not tool.is_log:
            return f"`{tool.title}`, of which sos kept only the end"
        if not (other := tool.paste.stands_for):
            self._added.add_link(f"/commands/{file}", path)
            return f"the start of `{tool.title}`, which sos left out" if is_tailed else ""
        from hostcheck.collectors.inputs.paste import load_paste

        try:  # As a paste, since the file may hold the tool's error instead.
            converted = load_paste(io.BytesIO(files.read(path).value), file)
        except (InputError, Unseen):
            return f"`{tool.title}`, which is damaged or too large"
        for name in converted.entries("/commands"):
            if name.startswith(other.file()):
                self._added.add_file(f"/commands/{name}", converted.read(f"/commands/{name}", MAX_READ_BYTES))
        return ""

    def _tree_of(self, path: str) -> Tree:
        if path in (manifest.PATH, account.PATH) or f"{path}/".startswith("/commands/"):
            return self._added
        return self._report

    def readlink(self, path: str) -> str | None:
        return self._tree_of(path).readlink(path)

    def read(self, path: str, limit: int) -> bytes:
        return self._tree_of(path).read(path, limit)

    def entries(self, path: str) -> list[str]:
        return self._tree_of(path).entries(path)

    def exists(self, path: str) -> bool:
        return self._tree_of(path).exists(path)
