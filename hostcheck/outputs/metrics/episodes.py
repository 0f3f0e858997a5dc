"""The counter of episodes."""

from collections.abc import Iterator, Mapping

from hostcheck.outputs.metrics.series import Metric, Series
from hostcheck.state.strikes import HARDWARE_RULES

EPISODES = Metric("hostcheck_episodes_total", "Episodes that have begun: times that an alarm appeared.")


def episode_series(totals: Mapping[str, int]) -> Iterator[Series]:
    """The hardware rules begin at 0, so that `increase()` sees their first episode."""
    for rule in sorted({*HARDWARE_RULES, *totals}):
        yield EPISODES(totals.get(rule, 0), rule=rule)
