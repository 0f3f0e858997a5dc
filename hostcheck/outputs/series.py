"""Metrics, and their series in Prometheus's text format."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from prometheus_client import Metric as Family
from prometheus_client import generate_latest

from hostcheck.outputs.terminal import printable


class Metric(NamedTuple):
    """A counter if its name ends in _total, else a gauge. Call it with a value and labels for one series."""

    name: str
    help: str

    def __call__(self, value: float | None, **labels: object) -> "Series":
        return Series(self, labels, value)


class Series(NamedTuple):
    metric: Metric
    labels: Mapping[str, object]  # one that is None is left out
    value: float | None  # None: not known, so the series is absent


class _Collected(NamedTuple):
    families: Iterable[Family]

    def collect(self) -> Iterable[Family]:
        return self.families


def expose(series: Iterable[Series]) -> bytes:
    # Prometheus refuses a whole scrape for one repeated series, so the last of equals stands.
    values: dict[Metric, dict[tuple[tuple[str, str], ...], float]] = {}
    for metric, labels, value in series:
        if value is not None:
            texts = tuple((name, printable(str(label))) for name, label in labels.items() if label is not None)
            values.setdefault(metric, {})[texts] = value
    families = []
    for metric, found in values.items():
        stem = metric.name.removesuffix("_total")
        families.append(family := Family(stem, metric.help, "gauge" if stem == metric.name else "counter"))
        for texts, value in found.items():
            family.add_sample(metric.name, dict(texts), value)
    return generate_latest(_Collected(families))
