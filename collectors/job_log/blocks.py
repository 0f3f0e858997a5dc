"""Reads a log in blocks of whole lines, however it was compressed, encoded, wrapped in JSON or pasted."""

import io
import json
import re
from collections.abc import Iterator
from typing import BinaryIO

from hostcheck.collectors.job_log.log import Line
from hostcheck.collectors.job_log.nccl_messages import with_level
from hostcheck.collectors.job_log.wrapping import unwrapped
from hostcheck.collectors.sources.decoding import encoding_of
from hostcheck.collectors.sources.streams import decompressed
from hostcheck.collectors.sources.tidying import tidy_text

BLOCK_SIZE = 240_000  # characters. A log that fits in one block is also read as a paste
LONGEST_QUOTE = 240
_LONGEST_LINE_READ = 4_000_000  # a whole log may be one JSON string
_LONGEST_LINE_SEARCHED = 4000  # longer lines are split, which bounds the time that a pattern can take
_DIGITS = b"0123456789abcdef"
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_QUOTED = re.compile(r'"(?<!\\")[^"\\\n]*(?:\\.[^"\\\n]*)*"')
# PyTorch prints NCCL's last warning, without its level, on its process's next line after "Last error:".
_LAST_ERROR = re.compile(
    r"(?:^|(?<=\r))([^\r\n]{0,200})Last error: *[\r\n](?:(?!\1)[^\r\n]{0,2000}[\r\n]){0,50}\1"
    r"(?=[A-Za-z])(?!Exception raised|Traceback|terminate|NCCL WARN|\S+:\d+:\d+ )"
    r"|(?<=\. Last error: )(?=[A-Z])(?!Exception raised|Traceback|NCCL WARN)",  # in a paste that lost its line ends
    re.MULTILINE,
)
_END_OF_MESSAGE = re.compile(r"""[\n\x1b]|\\n|"(?:,|}|$)|\s?[\w.-]{1,64}:\d+:\d+ (?:\[|$)|\\+$""")


class _Shapes:
    """The distinct lines of a block, without their numbers. Later blocks with no other lines reuse the answers."""

    def __init__(self, lines: set[bytes]) -> None:
        self.lines, self.text = lines, b"\n".join(lines)
        self.absent_patterns: set[str] = set()
        self._vocabulary = b" ".join(set(self.text.split()))  # In free text, it is far shorter than the lines.
        self._answers: dict[str, bool] = {}

    def have(self, words: str) -> bool:
        if words not in self._answers:
            wanted = _without_digits(words)
            self._answers[words] = all(word in self._vocabulary for word in wanted.split()) and wanted in self.text
        return self._answers[words]


class Block:
    """Whole lines of a log, and their place in it.

    In `text`, a carriage return ends a line too. Line numbers count only line feeds, as `grep -n` and editors do.
    """

    def __init__(self, text: str, file: str, number: int, is_excerpt: bool, earlier: "Block | None" = None) -> None:
        lines = _without_digits(text).split(b"\n")
        shapes = set(lines)
        if max(map(len, shapes)) > _LONGEST_LINE_SEARCHED:
            text = re.sub(rf"([^\r\n]{{{_LONGEST_LINE_SEARCHED}}})|[^\r\n]+", _split_if_long, text)
        self.text, self.file, self.is_excerpt = text.replace("\r", "\n"), file, is_excerpt
        self.next_number = number + len(lines) - 1
        self._original = text
        self._known: _Shapes = earlier._known if earlier and shapes <= earlier._known.lines else _Shapes(shapes)
        self._counted_to, self._number = 0, number

    def may_have(self, words: str) -> bool:
        """Return False only if these words are not in the block.

        Most lines of a long log differ only in their numbers, so this searches each distinct line once, without them.
        """
        return self._known.have(words)

    @property
    def absent_patterns(self) -> set[str]:
        """The patterns that are already known to have no match here. `search` keeps it."""
        return self._known.absent_patterns

    @property
    def omits_repeats(self) -> bool:
        """True if Ray has merged similar lines in this block."""
        return self.may_have("x across cluster]")

    def line(self, at: int, text: str) -> Line:
        """Return `text` as a quote from the line that holds this offset."""
        start, end = sorted((at, self._counted_to))
        count = self._original.count("\n", start, end)
        self._number += count if at == end else -count
        self._counted_to = at
        return Line(self.file, self._number, text)

    def before(self, at: int, longest: int = 420) -> str:
        """Return the part of the line that comes before this offset."""
        return self.text[max(0, at - longest) : at].rpartition("\n")[2]

    def message(self, at: int, longest: int = LONGEST_QUOTE) -> str:
        """Return the message that starts at this offset, without another process's output after it."""
        return _END_OF_MESSAGE.split(self.text[at : at + longest], maxsplit=1)[0].strip()


def read_blocks(stream: BinaryIO, name: str) -> Iterator[Block]:
    """Yield the blocks of one file. Reading raises OSError, or InputError if the compression is damaged."""
    head, content = decompressed(stream, name)
    lines = io.TextIOWrapper(content, encoding_of(head), errors="replace", newline="")
    number, is_first, line_end = 1, True, "\r\n"
    block = None
    while text := lines.read(BLOCK_SIZE):
        is_excerpt = is_first and len(text) < BLOCK_SIZE
        text += lines.readline(_LONGEST_LINE_READ)
        if "Last error:" in text[-20:]:
            text += lines.readline(_LONGEST_LINE_READ)
        if is_first and "\n" not in text:
            line_end = "\r"
        text = _plain(text.replace(line_end, "\n") if "\r" in text else text)
        if is_excerpt:
            block = Block(_tidied(_with_last_errors(text)), name, number, is_excerpt)
        elif (block := Block(text, name, number, is_excerpt, block)).may_have("Last error:"):
            block = Block(_with_last_errors(text), name, number, is_excerpt)
        yield block
        number, is_first = block.next_number, False


def _with_last_errors(text: str) -> str:
    return _LAST_ERROR.sub(r"\g<0>NCCL WARN ", text) if "Last error:" in text else text


def _plain(text: str) -> str:
    if "\0" in text:  # A crash leaves holes in a file on NFS.
        text = text.replace("\0", "")
    for _ in range(2):  # A log store may wrap the JSON of a container runtime again.
        if "\\" in text:
            text = _QUOTED.sub(_unquoted, text)
    return _COLOUR.sub("", text) if "\x1b" in text else text


def _unquoted(string: re.Match[str]) -> str:
    """Return the lines in a JSON string, between returns so that the file's line numbers stay true."""
    if "\\" not in string[0]:
        return string[0]
    try:
        text: str = json.loads(string[0], strict=False).encode(errors="replace").decode()
    except ValueError:
        return string[0]
    return "\r{}\r".format(text.replace("\r\n", "\r").replace("\n", "\r").strip("\r"))


def _tidied(text: str) -> str:
    lines = unwrapped(tidy_text(text).split("\n"))
    return re.sub(r"[^\r\n]+", lambda line: with_level(re.sub(r"[ \t]+", " ", line[0])), "\n".join(lines))


def _split_if_long(piece: re.Match[str]) -> str:
    return f"{piece[0]}\r" if piece[1] else piece[0]


def _without_digits(text: str) -> bytes:
    return text.encode(errors="replace").translate(None, _DIGITS)
