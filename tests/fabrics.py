"""A simulated leaf-and-spine fabric, which answers the probe as its hosts' agents would."""

from hostcheck.commands.probe_hosts import judge_probe
from hostcheck.probe.experiments import probe_fabric
from hostcheck.probe.plan import Load
from hostcheck.probe.protocol import FLOWS
from hostcheck.rules.policy import Policy

HEALTHY_INCAST = {
    "cnps_ignored": 0,
    "ecn_marked_packets": 9000,
    "cnps_sent": 800,
    "cnps_handled": 400,
    "sequence_errors": 0,
}


class Fabric:
    """Each rail has a leaf for every `per_leaf` hosts. A port is (host, NIC), and a fault is set on a port."""

    def __init__(self, hosts=4, rails=2, per_leaf=32, traffic_class=106):
        self.hosts = [f"gpu-{number:02}" for number in range(1, hosts + 1)]
        self.rails = [f"mlx5_{number}" for number in range(rails)]
        self.traffic_class, self.cross_nic, self.has_plain_datagrams = traffic_class, 2, False
        self.leaf = {}
        for place, host in enumerate(self.hosts):
            self.leaf |= {(host, rail): (rail, place // per_leaf) for rail in self.rails}
        self.faults = {}  # by port and "to" or "from"
        self.spine = {}  # the fault on every path that crosses the spines
        self.obstacles = {}
        self.counters = dict(HEALTHY_INCAST)
        self.congests = True
        self.lost, self.rounds, self.dies_at = {}, 0, {}
        self._arrived, self._open, self._partners = {}, {}, {}

    def stage(self, host, rail, directions=("to", "from"), **fault):
        """A fault has `drops` (flows), `loses` (packets), `mtu`, `dscp`, `clears_ecn` or `gbps`."""
        for direction in directions:
            self.faults.setdefault(((host, rail), direction), {}).update(fault)
        return self

    def stage_rail(self, rail, **fault):
        for host in self.hosts:
            self.stage(host, rail, ["to"], **fault)
        return self

    def probe(self, incast=False):
        policy = Policy()
        fabric = probe_fabric(self, self.hosts, Load(5, 4, False), policy.thresholds.bandwidth_share, incast, len)
        return judge_probe(self.hosts, fabric, None, {}, self.lost, policy)

    def outcome(self, incast=False):
        return self.probe(incast).outcome

    def alarms(self, incast=False):
        """Each alarm's rule, and the hosts and NICs that it blames."""
        findings = [finding for finding in self.outcome(incast).findings if finding.is_alarm]
        return sorted((finding.rule, *finding.at_fault("host", "device")) for finding in findings)

    def ask(self, requests, seconds):
        self.rounds += 1
        answers = {}
        for host, request in requests.items():
            arguments = dict(request)
            if self.dies_at.get(host) == request["do"]:
                self.lost[host] = "it did not answer in 120 s"
            if host not in self.lost:
                answers[host] = getattr(self, arguments.pop("do"))(host, **arguments)
        return answers

    def open_rails(self, host):
        nic = {"gbps": 400, "mtu": 4096, "traffic_class": self.traffic_class}
        nic["has_plain_datagrams"] = self.has_plain_datagrams
        rails = {rail: {"nic": nic, "address": {"port": (host, rail)}} for rail in self.rails}
        rails |= {rail: {"obstacle": why} for (name, rail), why in self.obstacles.items() if name == host}
        return {"rails": rails, "cross_nic": self.cross_nic}

    def _fault(self, source, target):
        spine = self.spine if self.leaf[source] != self.leaf[target] else {}
        return {**spine, **self.faults.get((source, "from"), {}), **self.faults.get((target, "to"), {})}

    def send_datagrams(self, host, repeats, paths):
        for rail, number, address, sizes in paths:
            source, target = (host, rail), address["port"]
            fault = self._fault(source, target)
            flows = [0 if flow < fault.get("drops", 0) else repeats for flow in range(FLOWS)]
            flows = [count - (flow < fault.get("loses", 0)) for flow, count in enumerate(flows)]
            if any(flows):
                seen = {"flows": flows, "largest": max(size for size in sizes if size <= fault.get("mtu", 4096))}
                if self.traffic_class is not None:
                    ecn = 0 if fault.get("clears_ecn") or self.has_plain_datagrams else 2
                    seen["classes"] = [fault.get("dscp", self.traffic_class >> 2) << 2 | ecn]
                    seen["hop_limits"] = [63 if self.leaf[source] == self.leaf[target] else 61]
                self._arrived.setdefault(target[0], {})[str(number)] = seen
        return {}

    def count_arrivals(self, host):
        return self._arrived.pop(host, {})

    def open_connections(self, host, rail, partners, queue_pairs, reads_counters):
        assert host not in self._open, "a host is in two pairs at once"
        self._open[host] = rail
        return {"offers": [{"port": (host, rail)}] * partners}

    def connect(self, host, offers, mtu):
        self._partners[host] = [offer["port"] for offer in offers], mtu
        return {}

    def write(self, host, seconds, datagrams_to):
        (target,), mtu = self._partners[host]
        fault = self._fault((host, self._open[host]), target)
        senders = len(self._partners.get(target[0], ([0],))[0]) if self.congests else 1
        return {"gbps": 0 if mtu > fault.get("mtu", 4096) else fault.get("gbps", 388) / senders}

    def close_connections(self, host):
        self._open.pop(host, None)
        marked = FLOWS if self.counters.get("ecn_marked_packets", self.counters.get("switch_marks")) else 0
        counters = {name: count for name, count in self.counters.items() if name != "switch_marks"}
        return {"arrivals": {"0": {"flows": [1] * FLOWS, "marked": marked}}, "counters": counters}
