"""Runs the fabric's experiments through the hosts' agents: paths, bandwidth and incast."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from hostcheck.probe import schedule
from hostcheck.probe.agents import Message, ProbedHosts
from hostcheck.probe.peer import same_rails
from hostcheck.probe.plan import Load
from hostcheck.probe.protocol import FLOWS
from hostcheck.probe.schedule import Pair
from hostcheck.rules.views.fabric.probed import FabricProbe, Incast, Path, ProbedNic, Transfer
from hostcheck.rules.views.fabric.probed_speeds import Speeds

_ANSWER_SECONDS = 120
_REPEATS, _REPEATS_OF_A_RETRY = 2, 3  # datagrams on each flow
_SIZES = (256, 512, 1024, 2048, 4096)  # RDMA's MTUs
_RETRY_ROUNDS = 3

Group = tuple[list[ProbedNic], ProbedNic]  # the senders and their receiver


def probe_fabric(
    hosts: ProbedHosts, names: Sequence[str], load: Load, least_share: float, incast: bool, show: Callable[[str], None]
) -> FabricProbe:
    """Run every experiment. `show` is told what is being done."""
    show("opening the rails")
    opened = hosts.ask({host: {"do": "open_rails"} for host in names}, _ANSWER_SECONDS)
    run = _Experiments(hosts, opened, load)
    crossing = {answer["cross_nic"] for answer in opened.values()}
    show("testing paths")
    paths = run.test_paths(schedule.paths_to_test(run.rails, crosses_rails=crossing != {0}))
    rails = []
    for nics in run.rails:
        rails.append([nic for nic in nics if nic in run.mtus])
    transfers: list[Transfer] = []
    for nics in filter(None, rails):
        show(f"measuring the bandwidth of {nics[0].name}")
        for pairs in schedule.bandwidth_rounds(nics):
            transfers += run.measure(pairs)
    speeds = Speeds(transfers, least_share)
    for nics in filter(None, rails):
        for _ in range(_RETRY_ROUNDS):
            if pairs := speeds.retries([nic for nic in nics if nic.host not in hosts.lost]):
                show(f"measuring the slow pairs of {nics[0].name} with other partners")
                speeds.add(run.measure(pairs))
    incasts: list[Incast] = []
    for nics in filter(None, rails) if incast else ():
        show(f"congesting the ports of {nics[0].name}")
        for groups in schedule.incast_rounds([nic for nic in nics if nic.is_roce and speeds.is_fast(nic)]):
            incasts += run.congest(groups, speeds)
    tested = {path.source for path in paths}
    for nics in run.rails:
        for nic in nics:
            if nic not in tested and nic.host not in hosts.lost:
                run.left_out[nic.host, nic.name] = "no other host has this rail to test it with"
    return FabricProbe(
        hosts=tuple(names),
        nics=tuple(nic for nics in run.rails for nic in nics),
        paths=tuple(paths),
        speeds=speeds,
        incasts=tuple(incasts) if incast else None,
        must_cross_rails=1 in crossing,
        left_out=run.left_out | {(host, ""): why for host, why in hosts.lost.items()},
    )


class _Experiments:
    def __init__(self, hosts: ProbedHosts, opened: Mapping[str, Message], load: Load) -> None:
        self._hosts, self._load = hosts, load
        self._addresses: dict[ProbedNic, Message] = {}
        self.left_out: dict[tuple[str, str], str] = {}  # by host and NIC, why it was not tested
        self.mtus: dict[ProbedNic, int] = {}  # the largest packet that passes both ways, for the NICs that are reached
        self.rails = self._match_rails(opened)

    def _match_rails(self, opened: Mapping[str, Message]) -> list[list[ProbedNic]]:
        """Group the NICs by rail. The most common list of names defines the rails."""
        lists = Counter(tuple(answer["rails"]) for answer in opened.values())
        usual = max(lists, key=lambda names: (lists[names], len(names)), default=())
        rails: list[list[ProbedNic]] = [[] for _ in usual]
        for host, answer in opened.items():
            matched = same_rails(usual, list(answer["rails"]))
            for name in answer["rails"].keys() - matched.values():
                self.left_out[host, name] = "the other hosts have no such rail"
            for number, usual_name in enumerate(usual):
                name = matched.get(usual_name, usual_name)
                fields = answer["rails"].get(name, {"obstacle": "the host lacks this rail"})
                if "obstacle" in fields:
                    self.left_out[host, name] = fields["obstacle"]
                else:
                    nic = ProbedNic(host, name, number, **fields["nic"])
                    self._addresses[nic] = fields["address"]
                    rails[number].append(nic)
        return rails

    def test_paths(self, pairs: Sequence[Pair]) -> list[Path]:
        """Send datagrams along each path, and once more along those that lost any."""
        paths = self._send_datagrams(pairs, _REPEATS)
        doubtful = [pair for pair, path in paths.items() if path.lost or path.largest < path.mtu]
        retries = self._send_datagrams(doubtful, _REPEATS_OF_A_RETRY) if doubtful else {}
        for pair in doubtful:
            first = paths.pop(pair)
            if pair in retries:
                paths[pair] = retries[pair]._replace(largest=max(first.largest, retries[pair].largest))
        sent: Counter[ProbedNic] = Counter()
        received: Counter[ProbedNic] = Counter()
        for path in paths.values():
            if path.source.rail == path.target.rail:
                sent[path.source] = max(sent[path.source], path.largest)
                received[path.target] = max(received[path.target], path.largest)
        self.mtus = {nic: size for nic, size in (sent & received).items() if size >= _SIZES[0]}
        return list(paths.values())

    def _send_datagrams(self, pairs: Sequence[Pair], repeats: int) -> dict[Pair, Path]:
        requests: dict[str, Message] = {}
        for number, (source, target) in enumerate(pairs):
            sizes = [size for size in _SIZES if size <= min(source.mtu, target.mtu)]
            request = requests.setdefault(source.host, {"do": "send_datagrams", "repeats": repeats, "paths": []})
            request["paths"].append([source.name, number, self._addresses[target], sizes])
        failures = self._hosts.ask(requests, _ANSWER_SECONDS)
        receivers = {target.host: {"do": "count_arrivals"} for _, target in pairs}
        arrivals = self._hosts.ask(receivers, _ANSWER_SECONDS)
        paths = {}
        for number, (source, target) in enumerate(pairs):
            if source.host in failures and target.host in arrivals:
                seen = arrivals[target.host].get(str(number), {})
                paths[source, target] = Path(
                    source,
                    target,
                    repeats,
                    arrived=tuple(seen.get("flows", [0] * FLOWS)),
                    largest=seen.get("largest", 0),
                    classes=tuple(seen.get("classes", ())),
                    hop_limits=tuple(seen.get("hop_limits", ())),
                    failure=failures[source.host].get(str(number), ""),
                )
        return paths

    def measure(self, pairs: Sequence[Pair]) -> list[Transfer]:
        """Measure disjoint pairs at once."""
        written, closed = self._write([([source], target) for source, target in pairs], is_incast=False)
        transfers = []
        for source, target in pairs:
            if source.host in written and target.host in closed:
                transfers.append(Transfer(source, target, **written[source.host]))
        return transfers

    def congest(self, groups: Sequence[Group], speeds: Speeds) -> list[Incast]:
        """Have each group's senders write to its receiver at once, and read the counters at both ends."""
        written, closed = self._write(groups, is_incast=True)
        incasts = []
        for senders, target in groups:
            if target.host not in closed or any(nic.host not in written.keys() & closed.keys() for nic in senders):
                continue
            at_senders: Counter[str] = Counter()
            for sender in senders:
                at_senders.update(closed[sender.host]["counters"])
            datagrams = closed[target.host]["arrivals"].get("0", {})
            incasts.append(
                Incast(
                    target,
                    tuple(senders),
                    alone_gbps=sum(map(speeds.best_sent, senders)),
                    together_gbps=sum(written[sender.host]["gbps"] for sender in senders),
                    at_target=closed[target.host]["counters"],
                    at_senders=dict(at_senders),
                    datagrams=sum(datagrams.get("flows", ())),
                    marked_datagrams=datagrams.get("marked", 0),
                )
            )
        return incasts

    def _write(self, groups: Sequence[Group], is_incast: bool) -> tuple[dict[str, Message], dict[str, Message]]:
        """Return the senders' rates, and what every host saw by the time that it closed its connections."""
        requests: dict[str, Message] = {}
        for senders, target in groups:
            for nic in (*senders, target):
                requests[nic.host] = {
                    "do": "open_connections",
                    "rail": nic.name,
                    "partners": len(senders) if nic == target else 1,
                    "queue_pairs": self._load.queue_pairs,
                    "reads_counters": is_incast,
                }
        offers = self._hosts.ask(requests, _ANSWER_SECONDS)
        connects: dict[str, Message] = {}
        writes: dict[str, Message] = {}
        for senders, target in groups:
            if any(nic.host not in offers for nic in (*senders, target)):
                continue
            connect = {"do": "connect", "mtu": min(self.mtus[nic] for nic in (*senders, target))}
            connects[target.host] = connect | {"offers": [offers[sender.host]["offers"][0] for sender in senders]}
            for sender, offer in zip(senders, offers[target.host]["offers"], strict=True):
                connects[sender.host] = connect | {"offers": [offer]}
                listener = self._addresses[target] if is_incast else None
                writes[sender.host] = {"do": "write", "seconds": self._load.seconds, "datagrams_to": listener}
        self._hosts.ask(connects, _ANSWER_SECONDS)
        written = self._hosts.ask(writes, self._load.seconds + _ANSWER_SECONDS)
        return written, self._hosts.ask({host: {"do": "close_connections"} for host in requests}, _ANSWER_SECONDS)
