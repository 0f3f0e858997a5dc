"""Metrics, and their series in Prometheus's text format."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from prometheus_client import Metric as Family
from prometheus_client import generate_latest

from hostcheck.outputs.terminal import printable

Labels = Mapping[str, str | int | None]  # one that is None is left out


class Metric(NamedTuple):
    """A counter if its name ends in _total, else a gauge. Call it with a value and labels for one series."""

    name: str
    help: str

    def __call__(self, value: float | None, **labels: str | int | None) -> "Series":
        return Series(self, labels, value)


class Series(NamedTuple):
    metric: Metric
    labels: Labels
    value: float | None  # None: not known, so the series is absent


class _Collected(NamedTuple):
    family: Family

    def collect(self) -> list[Family]:
        return [self.family]


# Few metrics change from one cycle of `serve` to the next, and writing them all would take a third of its time.
_last_written: dict[Metric, tuple[list[Series], bytes]] = {}


def expose(series: Iterable[Series]) -> bytes:
    grouped: dict[Metric, list[Series]] = {}
    for each in series:
        if each.value is not None:
            grouped.setdefault(each.metric, []).append(each)
    texts = []
    for metric, group in grouped.items():
        last = _last_written.get(metric)
        if last is None or last[0] != group:
            last = _last_written[metric] = group, _write(metric, group)
        texts.append(last[1])
    return b"".join(texts)


def _write(metric: Metric, group: list[Series]) -> bytes:
    # node_exporter refuses a repeated series, so the last of equals stands.
    values = {
        tuple((name, printable(str(label))) for name, label in labels.items() if label is not None): value or 0
        for _, labels, value in group
    }
    stem = metric.name.removesuffix("_total")
    family = Family(stem, metric.help, "gauge" if stem == metric.name else "counter")
    for texts, value in values.items():
        family.add_sample(metric.name, dict(texts), value)
    return generate_latest(_Collected(family))
