"""Metrics, and their series in Prometheus's text format."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from prometheus_client import Metric as Family
from prometheus_client import generate_latest
from prometheus_client.utils import floatToGoString

from hostcheck.outputs.terminal import printable

Labels = Mapping[str, str | int | None]  # one that is None is left out
_number: Callable[[float], str] = floatToGoString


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


class _Layout(NamedTuple):
    """A metric's text without its values."""

    header: str
    line_starts: dict[int, str]  # by the position of the series in its group


class _Written(NamedTuple):
    group: list[Series]
    layout: _Layout
    text: bytes


# From one cycle of `serve` to the next, few metrics change, and those change only in their values.
# Writing them all again would take a third of a cycle's time, and half of a scrape's.
_last_written: dict[Metric, _Written] = {}


def expose(series: Iterable[Series]) -> bytes:
    grouped: dict[Metric, list[Series]] = {}
    for each in series:
        if each.value is not None:
            grouped.setdefault(each.metric, []).append(each)
    texts = []
    for metric, group in grouped.items():
        last = _last_written.get(metric)
        if last is None or last.group != group:
            labels = [each.labels for each in group]
            has_same_labels = last and labels == [each.labels for each in last.group]
            layout = last.layout if last and has_same_labels else _lay_out(metric, labels)
            last = _last_written[metric] = _Written(group, layout, _fill_in(layout, group))
        texts.append(last.text)
    return b"".join(texts)


def _lay_out(metric: Metric, all_labels: list[Labels]) -> _Layout:
    positions = {}  # node_exporter refuses a repeated series, so only the last of equal ones is written.
    for position, labels in enumerate(all_labels):
        pairs = tuple((name, printable(str(label))) for name, label in labels.items() if label is not None)
        positions[pairs] = position
    stem = metric.name.removesuffix("_total")
    family = Family(stem, metric.help, "gauge" if stem == metric.name else "counter")
    for pairs in positions:
        family.add_sample(metric.name, dict(pairs), 0)
    help_line, type_line, *lines = generate_latest(_Collected(family)).decode().splitlines(keepends=True)
    starts = (line.rpartition(" ")[0] for line in lines)
    return _Layout(help_line + type_line, dict(zip(positions.values(), starts, strict=True)))


def _fill_in(layout: _Layout, group: list[Series]) -> bytes:
    lines = [f"{start} {_number(group[position].value or 0)}\n" for position, start in layout.line_starts.items()]
    return (layout.header + "".join(lines)).encode()
