"""Writes a job's launches into a report, and reads them back."""

from typing import Any

from hostcheck.rules.views.job.model import Job, Launch, Rank


def encode_launches(job: Job) -> list[dict[str, Any]]:
    """Return the `launches` field of a job in a host's report."""
    encoded = []
    for launch in job.launches:
        ranks = [{"rank": rank.number, "pid": rank.pid, "gpu": rank.gpu} for rank in launch.ranks]
        encoded.append({"key": launch.key, "size": launch.size, "ranks": ranks})
    return encoded


def decode_launches(launches: list[dict[str, Any]], host: str) -> tuple[Launch, ...]:
    """Read what `encode_launches` wrote on a host. A damaged field raises TypeError or KeyError."""
    decoded = []
    for launch in launches:
        ranks = [Rank(_number(r["rank"]), host, _number(r["pid"]), _number(r["gpu"])) for r in launch["ranks"]]
        key = None if launch["key"] is None else str(launch["key"])
        decoded.append(Launch(key, _number(launch["size"]), tuple(ranks)))
    return tuple(decoded)


def _number(value: object) -> int | None:
    if value is None or type(value) is int:
        return value
    raise TypeError("a rank's field is not a number")
