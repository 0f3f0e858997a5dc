"""Describes another program whose output hostcheck reads: how to run it, recognize it, parse it and mask it."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

T_co = TypeVar("T_co", covariant=True)


class InPaste(NamedTuple):
    """The details needed to find a tool's output among others in a paste. Patterns are regular expressions."""

    once: str = ""  # a line that each run prints once, so a second one begins another run
    adds_up: bool = False  # runs on different devices make one output
    resumes: str = ""  # its lines that follow another tool's output inside its own
    only_marked: bool = False  # any other line among its lines is someone's remark
    body: str = ""  # its lines that have no mark, from their start; the report names any other as not understood
    is_drawing: bool = False  # its vertical bars are part of a drawing, not table borders
    strangers_text: str = ""  # what any user of the host can write into it, which is taken out of a paste unread
    heading: str = ""  # the lines just before its first mark are its own, from one that holds this
    stands_for: "Tool[Any] | None" = None  # `parse` gives the text of that tool, which is stored in its place
    ends: "Tool[Any] | None" = None  # a tool whose output ends with this one's
    error_of: "Tool[Any] | None" = None  # these lines say that the other tool failed
    command_line: str = ""  # as typed, up to the name of the interface
    names_rdma_device: bool = False  # and not an interface
    own_interface: str = ""  # its first lines name the interface, in this pattern's group
    rail_interfaces: str = ""  # its lines name RDMA ports' interfaces, in this pattern's group
    tolerates_damage: bool = False  # a text that cannot be parsed is an unknown fact, and not a refused paste
    may_be_empty: bool = False  # a command line with nothing below it is a run
    is_lookalike: Callable[[Sequence[str]], bool] | None = None  # these lines are another command's
    refuse_if_cut: Callable[[str], None] | None = None  # raises ValueError, where the parser cannot tell
    refuse_if_alone: Callable[[str], None] | None = None  # raises ValueError, if it needs another tool's output
    omissions: Callable[[str], list[str]] | None = None  # what a text that can be read leaves out, in sentences
    known_as: str = ""  # in reports, where other programs than the command write this text too
    xml_roots: tuple[str, ...] = ()
    json_mark: str = ""
    hints: Mapping[str, str] = {}  # by a sign of a form that cannot be read, what to give instead


class Tool(Generic[T_co]):
    """A program and its parser. Declare it in a `tools/` folder, where pastes, sos reports and masking find it.

    command  may name `{netdev}`
    parse    raises ValueError with the cause
    mark     matches, from the start of a stripped line, only lines of this tool; it has no capturing group
    keep     leaves what `parse` needs, and only that enters a snapshot
    secrets  by kind, a pattern whose group `--mask` replaces in this output
    names    by kind (host or switch), a pattern whose group `--mask` replaces everywhere
    free_text a pattern whose group people choose, so that `--mask` keeps only its harmless words
    is_prose the output is sentences, in which a short word may be a host's name
    sos      its places in a sos report's sos_commands/
    is_log   the end of the output is useful even without its beginning
    """

    def __init__(
        self,
        command: str,
        parse: Callable[[str], T_co],
        *,
        mark: str = "",
        paste: InPaste | None = None,
        keep: Callable[[str], str] | None = None,
        secrets: Mapping[str, str] = {},
        names: Mapping[str, str] = {},
        free_text: str = "",
        is_prose: bool = False,
        sos: Sequence[str] = (),
        is_log: bool = False,
    ) -> None:
        self.command, self.parse, self.keep = command, parse, keep
        self.mark, self.paste = mark, paste or InPaste()
        self.secrets, self.names, self.free_text, self.is_prose = secrets, names, free_text, is_prose
        self.sos, self.is_log = sos, is_log

    @property
    def title(self) -> str:
        return self.command.format(netdev="DEV")

    @property
    def is_per_interface(self) -> bool:
        return "{netdev}" in self.command

    def argv(self, **arguments: str) -> list[str]:
        return [word.format(**arguments) for word in self.command.split()]

    def file(self, **arguments: str) -> str:
        """Return the name of the output's file in a capture's commands/."""
        return "_".join(self.argv(**arguments)).replace("/", ".")

    def arguments_of(self, file: str) -> dict[str, str] | None:
        """Return the arguments in the name of a file in commands/, or None if it is not this tool's output."""
        return None if file.endswith((".err", ".status")) else match_template(self.command.replace(" ", "_"), file)


def match_template(template: str, text: str) -> dict[str, str] | None:
    """Return what each `{name}` of a template stands for in a text, or None if the text does not match."""
    if not text.startswith(template.partition("{")[0]):
        return None
    match = re.fullmatch(re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>.+)", re.escape(template)), text)
    return match.groupdict() if match else None
