"""Bytes as an editor, a shell or Windows saved them, turned into text."""

import codecs

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# Without a mark, by which bytes of every four are zero in mostly ASCII text.
_ZEROS = {(1, 2, 3): "utf-32-le", (0, 1, 2): "utf-32-be", (1, 3): "utf-16-le", (0, 2): "utf-16-be"}


def decode_text(data: bytes) -> str:
    """Text with `\\n` line ends and no byte order mark. Never raises."""
    if wide := _wide_encoding(data):
        text = data.decode(wide, "replace")
    else:
        try:
            text = data.decode()
        except UnicodeDecodeError:
            text = "".join(map(_decode_line, data.splitlines(keepends=True)))
    # Files joined with `cat` keep each one's mark; a terminal's log has two returns to a line.
    text = text.replace("\ufeff", "").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.removesuffix("\x1a")


def _wide_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    lanes = [data[start:1024:4] for start in range(4)]
    return _ZEROS.get(tuple(start for start, lane in enumerate(lanes) if lane.count(0) * 2 > len(lane)))


def _decode_line(line: bytes) -> str:
    for encoding in ("utf-8", "cp1252"):
        try:
            return line.decode(encoding)
        except UnicodeDecodeError:
            continue
    return line.decode("latin-1")
