from collections.abc import Iterator
from itertools import pairwise

from hostcheck.collectors.host import Host
from hostcheck.collectors.machine.tools.dmesg import KernelEvent
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, info, warning
from hostcheck.rules.history import History
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fabric.boot_totals import UNDATED, outstanding_totals
from hostcheck.rules.views.fabric.counter_growth import CounterGrowth
from hostcheck.rules.views.fabric.counter_limits import ANY, measure
from hostcheck.rules.views.fabric.rails import ActiveRail, Rails
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.kernel_events import KernelEvents
from hostcheck.rules.views.topology.roles import Roles

_MANY_DOWNS = 10
_LOGGED_DOWNS = 3
_STARTED_BY = 600  # seconds after boot
_UP = ("up", "active")


@rule("rdma-link-flapping", scope="node", explained_by=["rdma-port-down"], is_event=True)
def flapped(rail: ActiveRail, growth: CounterGrowth, policy: Policy) -> Iterator[Finding | Unchecked]:
    """A rail's link is up now, but went down since the last reading.

    Each drop stalls or ends jobs. Reboots, driver reloads and PFC changes are not flagged. On a first run, a total
    since boot that is ten times the other rails' is a note. In a pasted kernel log, three drops, or one without
    recovery, are an alarm.
    """
    over, gaps = measure(rail, growth, {"link_downs": ANY})
    yield from gaps
    if (downs := max((delta.raw for delta in over), default=0)) and downs >= policy.thresholds.link_downs:
        yield warning(
            rail,
            f"the link went down {_times(downs)}",
            evidence=over,
            fix=_fix(rail.far_end),
            peak=downs,
        )


@flapped.also()
def flapped_since_boot(rail: ActiveRail, host: Host, rails: Rails, history: History) -> Iterator[Finding]:
    if history.is_first_run and (totals := list(outstanding_totals(host, rail, rails, {"link_downs": _MANY_DOWNS}))):
        what = "the link has gone down far more often than the other rails"
        yield info(rail, what, evidence=totals, fix=f"{_fix(rail.far_end)} {UNDATED}", kind="since-boot")
    raise NotApplicable


@flapped.also()
def flapped_in_the_log(host: Host, events: KernelEvents, roles: Roles, devices: Devices) -> Iterator[Finding]:
    """Judge the drops in a pasted kernel log. On a live host, counters tell a link fault from a driver restart."""
    for nic, logged in events.of_nics("link", host, devices, roles):
        # A link that starts is logged as down first.
        downs = [now for before, now in pairwise(logged) if _is_up(before) and not _is_up(now)]
        first = logged[0]
        if not _is_up(first) and (first.uptime or 0) > _STARTED_BY and len(logged) > 1:
            downs.insert(0, first)
        if downs:
            stays_down = not _is_up(logged[-1])
            yield (warning if len(downs) >= _LOGGED_DOWNS or stays_down else info)(
                nic,
                f"the link went down {_times(len(downs))}"
                + (", and the log does not show it coming back up" if stays_down else ""),
                evidence=[f"kernel log: {event}" for event in downs[-3:]],
                fix=_fix("its switch port"),
                kind="logged",
            )
    raise NotApplicable


def _is_up(event: KernelEvent) -> bool:
    return event.detail.lower() in _UP


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"


def _fix(far_end: str) -> str:
    return f"Reseat, clean or replace the cable and optics. Then read the log of {far_end}."
