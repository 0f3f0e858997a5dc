"""Writes steps as POSIX shell: equal steps on several devices as a loop, and their values as variables."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from hostcheck.collectors.names import fold
from hostcheck.fixing.plan import Planned
from hostcheck.outputs.fix.functions import with_those_called
from hostcheck.outputs.terminal import printable
from hostcheck.rules.steps import Step

_WIDTH = 100
_END = "HOSTCHECK_END"
_DEVICE = "\0"  # stands for the loop's variable. No argument or path can hold one
_TAKEN_NAMES = ("HOST", "ROOT", "RAILS", "FORCE", "WAIT_SECONDS", "PATH", "IFS", "HOME")
_READ_BACK = {"setpci": "run_setpci", "dcb": "run_dcb"}  # the functions for tools whose exit status proves nothing
_PAUSE_OFF = ("rx", "off", "tx", "off")
# For each tool that sets PFC, a command that changes nothing and shows that the tool works.
_TOOL_TESTS = {
    "mlnx_qos": ("mlnx_qos", "-i", _DEVICE),
    "dcb": ("dcb", "pfc", "show", "dev", _DEVICE),
}
BOOT_SCRIPTS = "/etc/hostcheck/boot.d"


class CommandBlock(NamedTuple):
    """The same commands for one or more devices."""

    title: str
    devices: list[str]
    commands: list[str]
    waits_for: list[str]
    drops_link: bool
    ends_pause: bool

    def looped(self, lines: Sequence[str]) -> list[str]:
        if len(self.devices) == 1:
            return list(lines)
        return [f"for device in {' '.join(map(word, self.devices))}; do", *(f"    {line}" for line in lines), "done"]


def word(text: str) -> str:
    """Quote a text so that the shell takes it as one word, whatever it holds."""
    pieces = [re.sub(r"""(["\\$`])""", r"\\\1", printable(piece)) for piece in text.split(_DEVICE)]
    return text if re.fullmatch(r"[\w@%+:,./-][\w@%+=:,./-]*", text, re.ASCII) else f'"{"$device".join(pieces)}"'


def comment(text: str, lead: str = "# ", indent: str = "# ") -> list[str]:
    return textwrap.wrap(
        printable(text),
        _WIDTH,
        initial_indent=lead,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def here_document(command: str, text: str) -> str:
    """Feed a text to a command. No line may come whole from a host, because it could end the document."""
    return f"{command} <<'{_END}'\n{text.rstrip()}\n{_END}"


class ScriptWriter:
    """Collects the variables and functions that its blocks use."""

    def __init__(self) -> None:
        self.variables: dict[str, str] = {}
        self._functions: set[str] = set()

    @property
    def assignments(self) -> list[str]:
        return [f"{name}={word(value)}" for name, value in self.variables.items()]

    @property
    def functions(self) -> list[str]:
        return with_those_called(self._functions)

    def blocks(self, plan: Sequence[Planned]) -> Iterator[CommandBlock]:
        for (_, rule), steps in groupby(plan, lambda each: (each.step.stage, each.rule)):
            by_device: dict[str, list[Planned]] = {}
            for each in steps:
                by_device.setdefault(each.step.device, []).append(each)
            alike: dict[tuple[Step, ...], list[str]] = {}
            for device, own in by_device.items():
                alike.setdefault(tuple(_for_any_device(each.step) for each in own), []).append(device)
            for general, devices in alike.items():
                asking = [each for device in devices for each in by_device[device]]
                written = general if len(devices) > 1 else [each.step for each in asking]
                yield CommandBlock(
                    _title(rule, asking),
                    devices,
                    list(self._block_commands(written, devices[0] if len(devices) == 1 else _DEVICE)),
                    list(dict.fromkeys(word(step.waits_for) for step in written if step.waits_for)),
                    any(step.drops_link for step in written),
                    any(map(_ends_pause, written)),
                )

    def _block_commands(self, steps: Sequence[Step], device: str) -> Iterator[str]:
        """Before pause is turned off, the tools that must then turn PFC on are tested."""
        for position, step in enumerate(steps):
            if not _ends_pause(step):
                yield from self._commands(step)
                continue
            later_tools = {later.argv[0] for later in steps[position:] if later.argv}
            for tool, test in _TOOL_TESTS.items():
                if tool in later_tools:
                    yield self._call("must_work", *(word(part.replace(_DEVICE, device)) for part in test))
            yield self._call("pause_off", word(step.argv[2]))

    def _commands(self, step: Step) -> Iterator[str]:
        path = word(step.path)
        if step.kind == "change" and step.argv[0] in _READ_BACK:
            _, *arguments = self._arguments(step)
            yield self._call(_READ_BACK[step.argv[0]], *arguments)
        elif step.kind == "change":
            yield self._call("run", *self._arguments(step))
        elif step.writes == "attribute":
            yield self._call(
                "write", path, self._variable(step.name, step.content) if step.name else word(step.content)
            )
        elif step.writes == "file":
            function = "put_last" if step.path.startswith(BOOT_SCRIPTS) else "put"
            yield here_document(self._call(function, path), step.content)
        else:
            _, equals, value = step.content.partition("=")
            line = word(step.content)
            if equals and step.name.isupper():
                line = f'"{step.name}={self._variable(step.name.removeprefix("NCCL_"), value)[1:]}'
            yield self._call("set_line", path, word(step.name), *([line] if step.content else []))

    def _arguments(self, step: Step) -> Iterator[str]:
        """The one figure that follows a keyword, as in `mtu 9000`, becomes a variable of that name."""
        groups: list[list[str]] = []
        for argument in step.argv:
            if not groups or re.fullmatch(r"-*[a-z][a-z2-]*", argument):
                groups.append([])
            groups[-1].append(argument)
        for keyword, *others in groups:
            figures = [each for each in others if re.fullmatch(r"(set,)?\d[\w,:]*", each) and each != step.device]
            name = keyword.lstrip("-").replace("-", "_").upper()
            is_named = len(figures) == 1 and len(name) > 2 and name.isidentifier()
            yield word(keyword)
            yield from (self._variable(name, each) if is_named and each in figures else word(each) for each in others)

    def _variable(self, name: str, value: str) -> str:
        """Return a variable that holds the value. If the name has another value already, it gets a number."""
        candidates = (f"{name}_{number}" if number > 1 else name for number in range(1, len(self.variables) + 3))
        free = next(
            each for each in candidates if self.variables.get(each, value) == value and each not in _TAKEN_NAMES
        )
        self.variables[free] = value
        return f'"${free}"'

    def _call(self, function: str, *words: str) -> str:
        self._functions.add(function)
        return " ".join((function, *words))


def _ends_pause(step: Step) -> bool:
    return step.argv[:2] == ("ethtool", "-A") and step.argv[3:] == _PAUSE_OFF


def _for_any_device(step: Step) -> Step:
    def general(text: str) -> str:
        return "/".join(_DEVICE if part == step.device else part for part in text.split("/"))

    if not step.device:
        return step
    argv = (*step.argv[:1], *map(general, step.argv[1:]))
    return step._replace(argv=argv, path=general(step.path), waits_for=general(step.waits_for), device="")


def _title(rule: str, steps: Sequence[Planned]) -> str:
    labels = fold(each.label for each in steps if each.label)
    return f"{rule}, {labels}: {steps[0].what}" if labels else f"{rule}: {steps[0].what}"
