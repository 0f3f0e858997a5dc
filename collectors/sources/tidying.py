"""Removes the markup that terminals, chat, mail and wikis add to a tool's output."""

import re

_TERMINAL_CODE = re.compile(
    r"\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[(][B0]|\x1b\[[0-9;?]*[A-Za-z]"
    r"|(?:\^\[|\\e|\\033|\\x1b|\\u001b|[␛�←])?\[[0-9;]{1,12}m"  # the escape was spelled out, or lost
)
_INVISIBLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069]")
_ODD_SPACE = re.compile("[\xa0\u1680\u2000-\u200a\u202f\u205f\u3000]")
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2011\u2013\u2212\x85\u2028\u2029", "''\"\"----\n\n\n")
_FENCE = re.compile(r"(?:```|~~~)+(?:[\w+-]*$)?|\{(?:code|noformat|quote)(?::[^{}\n]*)?\}|\[/?code\]", re.MULTILINE)
_HTML_WRAPPER = re.compile(r"</?(?:pre|code|span|font|b|strong|u|table|tbody|thead|tr|td|th)\b[^<>]*>")
_HTML_BREAK = re.compile(r"(?:<br ?/?>|</(?:tr|p|div)>)\n?|<(?:p|div)\b[^<>]*>")
_QUOTE_MARKS = re.compile(r"^ {0,8}(?:> ?)+", re.MULTILINE)
_LOG_TIME = re.compile(r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d+Z (?:std(?:out|err) F )?", re.MULTILINE)
_CELL_BORDER = re.compile(r"\|\||!!|[|│┃]")
_TABLE_RULE = re.compile(r"[|+][-+|:= ]+|[\u2500-\u257f ]+|\{\|.*|\|\}")


def tidy_text(text: str) -> str:
    text = _INVISIBLE.sub("", _TERMINAL_CODE.sub("", text))
    if re.search(r"</(?:pre|code|td|p|div|span)>|<br\b", text):
        text = _HTML_BREAK.sub("\n", re.sub(r"</t[dh]>\s*", "\t", text))
        text = _HTML_WRAPPER.sub("", text)
    # In XML, character references are the document's own.
    if re.search(r"&(?:nbsp|lt|gt|quot|#\w+);", text) and not re.search(r"</(?:nvidia_smi_log|system|topology)>", text):
        import html

        text = html.unescape(text)
    if not text.isascii():
        text = _ODD_SPACE.sub(" ", text).translate(_TYPOGRAPHY)
    text = _FENCE.sub("", _QUOTE_MARKS.sub("", _LOG_TIME.sub("", text)))
    # Markdown escapes an underscore with one backslash. Two are JSON's way to write a backslash.
    return re.sub(r"\\_(?<!\\\\_)", "_", text).replace("**", "")


def tidy_line(line: str) -> str | None:
    """Return a line with the cells of a Markdown, Jira or MediaWiki table separated by tabs, or None for a border."""
    bare = line.strip()
    if len(bare) > 2 and bare[0] == bare[-1] == "`":
        return bare.strip("`")
    if _TABLE_RULE.fullmatch(bare) or ("|" in bare and not bare.strip("-|: ")):
        return None
    if bare.startswith(("|", "│", "┃", "! ")) or bare.count("|") > 1:
        return "\t".join(cell.strip(" \t`") for cell in _CELL_BORDER.split(bare.lstrip("!"))).strip("\t")
    return line.rstrip()
