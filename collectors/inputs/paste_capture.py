"""Makes one capture of the tools' outputs in one host's texts."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.fact import BAD_INPUT, Unseen
from hostcheck.collectors.inputs.paste_runs import ToolRun, refuse_several_hosts
from hostcheck.collectors.sources import account, manifest
from hostcheck.collectors.sources.account import InputAccount, Read, Unread
from hostcheck.collectors.sources.tool import Tool
from hostcheck.collectors.sources.trees import MemoryTree

_UNNAMED_INTERFACE, _UNNAMED_DEVICE = "nic", "hca"


class Paste(NamedTuple):
    """What one text holds."""

    name: str
    runs: Sequence[ToolRun] = ()
    unread: Sequence[Unread] = ()
    left_aside: Sequence[Unread] = ()
    files: Mapping[str, str] = {}  # the host's own, by path
    hosts: Mapping[str, set[str]] = {}  # by who calls it so: a container's prompt and its kernel's log differ by right
    refusal: str = ""  # why nothing in it can be read, after its name


class _Output(NamedTuple):
    tool: Tool[Any]
    text: str
    given_in: list[str]


def capture_of(pastes: Sequence[Paste]) -> MemoryTree:
    """Build a capture from pastes.

    Raises InputError if they hold nothing, contradict each other or are from several hosts.
    """
    _refuse_nothing(pastes)
    _refuse_other_hosts(pastes)
    outputs = _outputs(pastes)
    unread = [each for paste in pastes for each in _unread(paste)]
    for tool, text, given_in in outputs.values():
        said = tool.paste.omissions(text) if tool.paste.omissions else []
        unread += (Unread(given_in[0], f"the rest of `{tool.title}`: {each}") for each in said)
    files = {path: text for paste in pastes for path, text in paste.files.items()}
    files |= {f"/commands/{file}": text for file, text in _command_files(outputs, unread).items()}
    read = [Read(name, _title(tool, file)) for file, (tool, _, given_in) in outputs.items() for name in given_in]
    left_aside = tuple(each for paste in pastes for each in paste.left_aside)
    files[account.PATH] = InputAccount(tuple(read), tuple(unread), left_aside).to_json()
    tree = MemoryTree()
    for path, content in files.items():
        tree.add_file(path, content.encode(errors="replace"))
    if tree.exists("/proc"):
        tree.add_file(manifest.PATH, manifest.Manifest(misses={"list /proc": "the input has no processes"}).to_bytes())
    return tree


def _refuse_nothing(pastes: Sequence[Paste]) -> None:
    if not any(paste.runs for paste in pastes):
        others = "; nor can any other of the files be read" if len(pastes) > 1 else ""
        raise InputError(f"{pastes[0].name} {pastes[0].refusal}{others}")


def _refuse_other_hosts(pastes: Sequence[Paste]) -> None:
    for first, second in combinations([paste for paste in pastes if any(paste.hosts.values())], 2):
        for kind in first.hosts.keys() & second.hosts.keys():
            ours, theirs = set(map(_short, first.hosts[kind])), set(map(_short, second.hosts[kind]))
            if ours and theirs and ours.isdisjoint(theirs):
                try:
                    refuse_several_hosts(ours | theirs)
                except ValueError as error:
                    raise InputError(f"{first.name} with {second.name}: {error}") from None


def _short(host: str) -> str:
    return host if host.replace(".", "").isdigit() else host.partition(".")[0]


def _unread(paste: Paste) -> Sequence[Unread]:
    if paste.runs:
        return paste.unread
    return [Unread(paste.name, f"it {paste.refusal}".partition(": try ")[0])]


def _title(tool: Tool[Any], file: str) -> str:
    if tool.paste.error_of:
        return f"an error of {tool.title}"
    return tool.paste.known_as or " ".join(tool.argv(**(tool.arguments_of(file) or {"netdev": "DEV"})))


def _outputs(pastes: Sequence[Paste]) -> dict[str, _Output]:
    """Return the tools' outputs by their file names in commands/."""
    runs = [run for paste in pastes for run in paste.runs]
    of_interfaces = [run for run in runs if not run.tool.paste.names_rdma_device]
    named = set(filter(None, map(_interface, of_interfaces))) or set(_rail_interfaces(runs))
    only_interface = min(named) if len(named) == 1 else _UNNAMED_INTERFACE
    texts: dict[tuple[Tool[Any], str], dict[str, str]] = {}
    given_in: dict[str, dict[str, None]] = {}
    for paste in pastes:
        for run in paste.runs:
            unnamed = _UNNAMED_DEVICE if run.tool.paste.names_rdma_device else only_interface
            file, text = run.tool.file(netdev=_interface(run) or unnamed), "\n".join(run.lines).strip("\n")
            # The same run may stand twice, as in a reply that quotes it.
            texts.setdefault((run.tool, file), {}).setdefault(" ".join(text.split()), text + "\n")
            given_in.setdefault(file, {})[paste.name] = None
    outputs = {}
    for (tool, file), versions in texts.items():
        try:
            outputs[file] = _Output(tool, one_output(tool, list(versions.values())), list(given_in[file]))
            if tool.paste.refuse_if_alone and len(texts) == 1:
                tool.paste.refuse_if_alone(outputs[file].text)
        except ValueError as error:
            raise InputError(f"{' with '.join(given_in[file])}: {error}") from None
    return outputs


def _command_files(outputs: Mapping[str, _Output], unread: list[Unread]) -> dict[str, str]:
    files = {file: output.text for file, output in outputs.items()}
    for file, (tool, text, given_in) in outputs.items():
        if other := tool.paste.stands_for:
            del files[file]
            if other.file() in files:
                unread.append(Unread(given_in[0], f"`{tool.title}`, since `{other.title}` is given too"))
            files.setdefault(other.file(), tool.parse(text))
    for file, output in outputs.items():
        if output.tool.paste.error_of:
            failed = output.tool.paste.error_of.file()
            files[f"{failed}.err" if failed in files else failed] = files.pop(file)
            files[f"{failed}.status"] = "1\n"
    return files


def _interface(run: ToolRun) -> str | None:
    pattern = run.tool.paste.own_interface
    own = re.search(pattern, "\n".join(run.lines[:2])) if pattern else None
    return own[1] if own else run.interface


def _rail_interfaces(runs: list[ToolRun]) -> Iterator[str]:
    for run in runs:
        if pattern := run.tool.paste.rail_interfaces:
            yield from re.findall(pattern, "\n".join(run.lines))


def one_output(tool: Tool[Any], texts: list[str]) -> str:
    """Return the output that several runs of a tool amount to. Raises ValueError."""
    if tool.paste.adds_up:
        texts = ["".join(texts)]
    # Remarks after a run may differ where the run does not, so what counts is what the parser makes of it.
    parsed = [_parse(tool, text) for text in texts]
    if any(other != parsed[0] for other in parsed[1:]):
        fix = "Keep the command line above each" if tool.is_per_interface else "Give one at a time"
        raise ValueError(f"it holds {len(texts)} different outputs of `{tool.title}`. {fix}")
    if tool.paste.refuse_if_cut:
        tool.paste.refuse_if_cut(texts[0])
    return texts[0]


def _parse(tool: Tool[Any], text: str) -> object:
    if tool.paste.tolerates_damage:
        return text
    what = f"the {tool.paste.known_as}" if tool.paste.known_as else f"the output of `{tool.title}`"
    try:
        return tool.parse(text)
    except ValueError as error:
        raise ValueError(f"cannot use {what}: {error}") from None
    except (Unseen, *BAD_INPUT):
        raise ValueError(f"cannot use {what}: it is cut short or damaged") from None
