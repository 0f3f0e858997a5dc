"""What each host of a job did, as its logs tell it."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from hostcheck.collectors.job_log.log import HostMessages, Line, Log, LogMessage, StartUp
from hostcheck.collectors.job_log.signatures import FATAL
from hostcheck.collectors.names import fold, natural
from hostcheck.rules.finding import Named
from hostcheck.rules.inputs import view
from hostcheck.rules.odd_ones import commonest_first, group_by
from hostcheck.rules.views.job import model
from hostcheck.rules.views.logs.torn_names import without_torn_names

NEEDS_INFO = "run the job with NCCL_DEBUG=INFO, and give its whole log"
LINKS = ("direct", "staged", "staged-send", "link")
_PROVIDERS = dict.fromkeys(("efa", "verbs", "cxi", "opx"), "rdma") | dict.fromkeys(("tcp", "sockets", "udp"), "socket")
_LOCAL_LINKS_OFF = LogMessage("setting", "NCCL_SHM_DISABLE 1")
_COMPARED = ("transport", "networks", "gpudirect", "devices", "version")


class LoggedHost(NamedTuple):
    """What one host's lines say of its network."""

    name: str  # its file's, if its lines name no host
    is_named: bool
    lines: Mapping[LogMessage, Line]
    transport: str | None  # rdma, socket or mixed
    networks: tuple[str, ...]
    devices: tuple[str, ...] | None
    gpudirect: bool | None
    spans_hosts: bool | None
    version: str | None
    processes: int
    ranks: Mapping[int, set[int]]  # by the size of their communicator
    start_ups: Mapping[str, StartUp]

    @property
    def has_failed(self) -> bool:
        return self.first(*FATAL) is not None

    def values(self, *kinds: str) -> list[str]:
        return _values(self.lines, *kinds)

    def first(self, *kinds: str) -> Line | None:
        """Return the host's first line of the first of these kinds that it has."""
        return next((line for kind in kinds for message, line in self.lines.items() if message.kind == kind), None)

    def setting(self, name: str) -> tuple[str, Line] | None:
        found = (
            (message.value.partition(" "), line) for message, line in self.lines.items() if message.kind == "setting"
        )
        return next(((value, line) for (key, _, value), line in found if key == name), None)


class LoggedJob(NamedTuple):
    """A job, as its logs show it."""

    hosts: tuple[LoggedHost, ...]
    strays: tuple[LoggedHost, ...]  # lines without a host, in a log whose other lines have one

    @property
    def everyone(self) -> tuple[LoggedHost, ...]:
        return (*self.hosts, *self.strays)

    @property
    def transport(self) -> str | None:
        return _combined(host.transport for host in self.hosts)

    @property
    def gpudirect(self) -> bool | None:
        return min((host.gpudirect for host in self.hosts if host.gpudirect is not None), default=None)

    @property
    def hosts_by_job(self) -> list[list[LoggedHost]]:
        """The groups of hosts that ran together, and so may be compared."""
        from hostcheck.rules.views.logs.separate_jobs import hosts_by_job  # Every command loads this module.

        return hosts_by_job(self.hosts)

    def differences(self) -> Iterator[tuple[str, object, object, list[LoggedHost]]]:
        """List each field that differs, with its usual value, the other value and its hosts. Unknown values are
        skipped.
        """
        for hosts, field in itertools.product(self.hosts_by_job, _COMPARED):
            shown = [host for host in hosts if getattr(host, field) is not None]
            if field == "networks":
                shown = [host for host in shown if host.networks and host.transport != "mixed"]
            if field in ("networks", "gpudirect", "devices"):  # that a host is on TCP is no second difference
                shown = [host for host in shown if host.transport != "socket"]
            groups = commonest_first(group_by(shown, attrgetter(field)), _merit)
            for value in list(groups)[1:]:
                yield field, next(iter(groups)), value, groups[value]


def _merit(value: object) -> int:
    """Score a value to settle a tie, so that the hosts with the worse value are reported as different."""
    return len(value) if isinstance(value, tuple) else int(value in (True, "rdma"))


def together(hosts: Sequence[LoggedHost]) -> Named:
    names = tuple(host.name for host in hosts if host.is_named)
    return Named(fold(names or (host.name for host in hosts)), names, "host")


@view
def logged_job(log: Log) -> LoggedJob:
    hosts = without_torn_names(log.hosts, log.whole_names)
    everyone = [*hosts.values(), *log.unnamed.values()]
    messages = {message for each in everyone for message in each.lines if message.kind in ("provider", "version")}
    named = [_host(name, True, hosts[name], messages) for name in sorted(hosts, key=natural)]
    unnamed = [_host(name, False, each, messages) for name, each in log.unnamed.items()]
    if any(host.transport for host in named) or (named and not any(host.transport for host in unnamed)):
        return LoggedJob(tuple(named), tuple(unnamed))
    return LoggedJob((*named, *unnamed), ())


def _host(name: str, is_named: bool, host: HostMessages, job_messages: Collection[LogMessage]) -> LoggedHost:
    def own_or_only(kind: str) -> str | None:
        others = _values(job_messages, kind)
        return next(iter(_values(host.lines, kind)), others[0] if len(others) == 1 else None)

    # A helper process that stays on its host says nothing of the job's network.
    spanning = [messages for messages in host.processes.values() if _spans_hosts(messages) is not False]
    messages = set().union(*(spanning or host.processes.values()))
    networks = sorted({net for each in spanning or host.processes.values() for net in _networks(each)})
    provider = own_or_only("provider")
    transport = (
        _combined(transport_of(net, provider) for net in networks) if networks else _implied(messages, host.lines)
    )
    ports = [port for listed in _values(messages, "devices") for port in listed.split()]
    devices = tuple(sorted({port.partition(":")[0] for port in ports}, key=natural))
    spans_hosts = _spans_hosts(host.lines)
    return LoggedHost(
        name=name,
        is_named=is_named,
        lines=host.lines,
        transport=transport,
        networks=tuple(networks),
        devices=() if transport == "socket" else devices or None,
        gpudirect=_gpudirect(messages, transport, spans_hosts),
        spans_hosts=spans_hosts,
        version=own_or_only("version"),
        processes=len(host.processes),
        ranks=host.ranks,
        start_ups=host.start_ups,
    )


def _values(messages: Iterable[LogMessage], *kinds: str) -> list[str]:
    return list(dict.fromkeys(message.value for message in messages if message.kind in kinds))


def _networks(messages: Collection[LogMessage]) -> list[str]:
    """Name the networks in use. Connections decide, because a chosen network may never carry traffic."""
    return list(dict.fromkeys(map(network_of, _values(messages, *LINKS)))) or _values(messages, "network")


def network_of(link: str) -> str:
    """Return the network's name in a connection such as "IB/3"."""
    return link.partition("/")[0]


def transport_of(network: str, provider: str | None = None) -> str | None:
    if network in ("Libfabric", "AWS Libfabric", "OFI"):
        return _PROVIDERS.get(provider or "")
    if network in ("Socket", "FastSocket"):
        return "socket"
    return "rdma" if network == "IB" or network.startswith(("IBext", "NCCL RDMA Plugin", "SPCX")) else None


def _implied(messages: Collection[LogMessage], lines: Mapping[LogMessage, Line]) -> str | None:
    """Infer the network where no line names it, as in NCCL 2.4, an excerpt, or a log with only warnings."""
    if providers := _values(messages, "provider"):
        return _combined(map(_PROVIDERS.get, providers))
    failures = " ".join(lines[message].text for message in messages if message.kind in FATAL)
    if any(_values(messages, "devices")) or "NET/IB" in failures or "ibv_" in failures:
        return "rdma"
    has_no_rdma = _values(messages, "no-device", "no-verbs") or LogMessage("setting", "NCCL_IB_DISABLE 1") in messages
    return "socket" if has_no_rdma and LogMessage("sockets") in messages else None


def _combined(transports: Iterable[str | None]) -> str | None:
    known = set(filter(None, transports))
    return "mixed" if len(known) > 1 else next(iter(known), None)


def _spans_hosts(messages: Collection[LogMessage]) -> bool | None:
    """Whether the traffic of a process, or of a host, crosses the network."""
    most_nodes = max(map(int, _values(messages, "nodes")), default=None)
    has_links = bool(_values(messages, *LINKS))
    if (
        LogMessage("nvlink-domain") in messages and (most_nodes or 1) == 1
    ):  # NCCL counts a whole NVLink domain as one node.
        return model.spans_hosts(by_size=None, has_traffic=has_links, by_allocation=False)
    by_size = None if most_nodes is None else most_nodes > 1
    return model.spans_hosts(by_size=by_size, has_traffic=has_links and _LOCAL_LINKS_OFF not in messages)


def _gpudirect(messages: Collection[LogMessage], transport: str | None, spans_hosts: bool | None) -> bool | None:
    if _values(messages, "staged", "staged-send") or LogMessage("ring-gdr", "0") in messages:
        return False
    if _values(messages, "direct") or (LogMessage("ring-gdr", "1") in messages and spans_hosts and transport == "rdma"):
        return True
    return False if LogMessage("no-gdr-support") in messages and LogMessage("gdr-support") not in messages else None
