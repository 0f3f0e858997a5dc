"""The part of a report that lists which input texts were read."""

from hostcheck.checking import Report

_MOST_UNREAD = 6


def input_fields(report: Report) -> dict[str, object]:
    """Return the JSON report's `input` field. A live host or a capture has none."""
    account = report.host.system.input
    if not account.read and not account.unread:
        return {}
    fields = {}
    for name, part in account._asdict().items():
        fields[name] = [each._asdict() for each in part]
    return {"input": fields}


def input_lines(report: Report) -> list[str]:
    """Return lines for people to read. They contain the user's own text, so the caller must escape them."""
    account = report.host.system.input
    commands: dict[str, list[str]] = {}
    for file, command in account.read:
        commands.setdefault(file, []).append(command)
    is_one_file = len({each[0] for each in (*account.read, *account.unread, *account.left_aside)}) == 1

    def where(file: str) -> str:
        return "" if is_one_file else f" ({file})"

    files = [", ".join(found) + where(file) for file, found in commands.items()]
    lines = [f"Read: {'; '.join(files)}."] if files else []
    lines += [f"Ignored: {why}{where(file)}." for file, why, _ in account.left_aside]
    for file, why, excerpt in account.unread[:_MOST_UNREAD]:
        lines.append(f"Not read{where(file)}: {why}" + (f': "{excerpt}"' if excerpt else "."))
    if more := len(account.unread[_MOST_UNREAD:]):
        lines.append(f"Not read: {more} more, which --format json lists.")
    return lines
