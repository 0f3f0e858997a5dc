"""The network that NCCL will choose, step by step, as its own start-up code decides."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from hostcheck.collectors import fallback_causes as causes
from hostcheck.collectors.fact import Fact, Known, Unknown, Unseen, require
from hostcheck.collectors.host import Host
from hostcheck.collectors.job.name_lists import MAX_DEVICES, parse_name_list
from hostcheck.collectors.job.nccl import Plugin
from hostcheck.collectors.job.nccl_settings import parse_integer
from hostcheck.collectors.names import fold
from hostcheck.collectors.nic.rdma_records import ETHERNET, INFINIBAND, RdmaPort
from hostcheck.rules import steps
from hostcheck.rules.finding import shell
from hostcheck.rules.inputs import view
from hostcheck.rules.steps import load_module
from hostcheck.rules.views.nccl.pods import ASK_FOR_NETWORKS, ASK_FOR_NICS, is_in_reach
from hostcheck.rules.views.nccl.providers import providers_for
from hostcheck.rules.views.nccl.setups import NcclSetup, NcclSetups, SetupKey
from hostcheck.rules.views.topology.devices import Devices, Nic

_TCP_PROVIDERS = ("tcp", "sockets")


class Decision(NamedTuple):
    """One of NCCL's decisions, as `hostcheck nccl` shows it."""

    name: str
    passed: bool | None  # None: not known
    reason: str


class Lack(Enum):
    """The obstacles that come from the host's state, and not from a setting or a library."""

    HARDWARE = auto()
    RDMA_DEVICE = auto()
    ACTIVE_PORT = auto()


class Obstacle(Exception):
    """A reason why NCCL cannot use RDMA."""

    def __init__(
        self, step: str, what: str, evidence: list[str], fix: str, *commands: str | steps.Step, lack: Lack | None = None
    ) -> None:
        self.lack = lack
        self.step, self.what, self.evidence, self.fix, self.commands = step, what, evidence, fix, commands


class TransportChoice:
    """The network and ports that NCCL chooses in one setup, and the steps that lead there."""

    def __init__(self, setup: NcclSetup, host: Host, devices: Devices) -> None:
        self._setup, self._host, self._devices = setup, host, devices
        self._environment = setup.environment
        self.steps: list[Decision] = []
        self.network = "IB"
        self.ports: list[tuple[Nic, RdmaPort]] = []
        self.unusable: dict[str, str] = {}  # NICs that NCCL cannot open, and why
        self.obstacle: Obstacle | None = None
        self.is_fatal = False  # NCCL_NET forbids the fallback
        self.transport: Fact[str] = Known("rdma", "NCCL's choice")
        try:
            self._decide()
        except Obstacle as obstacle:
            self.obstacle, self.ports = obstacle, []
            self.steps.append(Decision(obstacle.step, False, "; ".join(obstacle.evidence)))
            self.is_fatal = self.network != "Socket" and setup.settings.known_text("NCCL_NET") is not None
            self.transport = (
                Unknown("NCCL_NET", "NCCL will not start") if self.is_fatal else Known("socket", obstacle.step)
            )
        except Unseen as unseen:
            self.transport, self.ports = Unknown(unseen.origin, unseen.why), []
            self.steps.append(Decision("the rest", None, str(unseen)))

    @property
    def nics(self) -> list[Nic]:
        return list({nic.name: nic for nic, _ in self.ports}.values())

    def _decide(self) -> None:
        setup = self._setup
        if self._environment.no_prediction is not None:
            require(self._environment.no_prediction)
        if setup.settings.is_partial and "NCCL_NET" not in setup.settings.values:
            self._seek_cause_without_variables()
        forced = setup.settings.text("NCCL_NET")
        if (forced or "").lower() in ("socket", "fastsocket"):
            self.network = "Socket"
            raise self._switched_off("network", "NCCL_NET")
        plugin = self._plugin(forced)
        if plugin and plugin.kind == "Libfabric" and self._takes_libfabric(plugin):
            return
        self._require_slingshot_plugin()
        if plugin and plugin.kind == "IBext" and not setup.settings.integer("NCCL_IBEXT_DISABLE", 0):
            self.network = "IBext"
        elif setup.settings.integer("NCCL_IB_DISABLE", 0):
            raise self._switched_off("RDMA switch", "NCCL_IB_DISABLE")
        nics = self._openable(self._rdma_nics())
        self._select(nics, self._active_ports(nics))

    def _seek_cause_without_variables(self) -> None:
        """Look for a cause although the process has erased its variables. Its inherited variables may show one."""
        plugin = self._environment.plugin
        if any(nic.is_slingshot for nic in self._devices.nics) or not (plugin.absent or plugin.value.kind):
            return
        if plugin.absent and parse_integer(self._setup.settings.known_text("NCCL_IB_DISABLE") or "", 0):
            raise self._switched_off("RDMA switch", "NCCL_IB_DISABLE")
        self._with_device_nodes(self._rdma_nics())

    def _switched_off(self, step: str, name: str) -> Obstacle:
        setup, cause = self._setup, causes.SWITCHED_OFF[name]
        removals = setup.set_steps(name)
        if name == "NCCL_NET" and parse_integer(setup.settings.known_text("NCCL_IB_DISABLE") or "", 0):
            removals += setup.set_steps("NCCL_IB_DISABLE") if removals else []  # It would be the next obstacle.
        return Obstacle(step, cause.what, [setup.setting_line(name)], cause.fix_at(setup.where(name)), *removals)

    def _plugin(self, forced: str | None) -> Plugin | None:
        plugin = self._environment.plugin
        if (forced or "").lower() == "ib":
            self.steps.append(Decision("plugin", True, f"none is tried: {self._setup.setting_line('NCCL_NET')}"))
            return None
        if plugin.absent:
            if forced is not None:
                raise Unseen(self._setup.setting_line("NCCL_NET"), "names a network that is not installed")
            self.steps.append(Decision("plugin", True, "none found, so the built-in networks are tried"))
            return None
        # No other plugin drives EFA.
        is_for_efa = self._efa_nics() and self._environment.has_libfabric.or_none()
        if not (kind := plugin.value.kind or ("Libfabric" if is_for_efa else None)):
            raise Unseen(plugin.value.path, "hostcheck has no model of this network plugin")
        self.steps.append(Decision("plugin", True, f"{kind}, from {plugin.value.path}"))
        return plugin.value._replace(kind=kind)

    def _takes_libfabric(self, plugin: Plugin) -> bool:
        if self._environment.has_libfabric.or_none() is False and not self._efa_nics():
            self.steps.append(Decision("Libfabric", True, "libfabric.so.1 is not found, so the plugin does not load"))
            return False
        provider = self._setup.settings.text("FI_PROVIDER") or ""
        if provider.partition(";")[0] in _TCP_PROVIDERS:
            self.network = "Socket"
            raise self._switched_off("Libfabric", "FI_PROVIDER")
        if not self._efa_nics() or provider not in ("", "efa"):
            raise Unseen(plugin.path, "only Libfabric knows which provider it will choose")
        self.network = "Libfabric"
        nics = self._openable(self._efa_nics())
        self.ports = [(nic, port) for nic in nics for port in nic.ports]
        self.steps.append(Decision("Libfabric", True, f"the efa provider, on {fold(nic.name for nic in nics)}"))
        return True

    def _require_slingshot_plugin(self) -> None:
        if not (nics := [nic for nic in self._devices.nics if nic.is_slingshot]):
            return
        if not self._setup.is_job:
            raise Unseen("Slingshot", "jobs bring their own Libfabric plugin (run `hostcheck nccl` inside a job)")
        evidence = [f"{fold(map(str, nics))}: Slingshot, and no Libfabric plugin on the loader's path"]
        fix = "Put aws-ofi-nccl, or aws-ofi-rccl, and Libfabric on LD_LIBRARY_PATH."
        raise Obstacle("plugin", "Slingshot needs its plugin", evidence, fix)

    def _efa_without_plugin(self) -> Obstacle:
        nics = self._efa_nics()
        evidence = [f"{fold(nic.name for nic in nics)}: EFA, and no Libfabric plugin on the loader's path"]
        fix = "Install aws-ofi-nccl, and add its folder to LD_LIBRARY_PATH."
        folder = next(nic.rdma.plugin for nic in nics if nic.rdma)
        if not folder.absent and not self._setup.is_job:
            raise Unseen(
                folder.value,
                "EFA's plugin is installed, but not on this service's library path (run `hostcheck nccl` inside a job)",
            )
        if folder.known and not self._environment.in_container:
            fix = f"Add {folder.value} and Libfabric's folder to LD_LIBRARY_PATH."
        return Obstacle("ports", "EFA needs its plugin", evidence, fix)

    def _efa_nics(self) -> list[Nic]:
        return [nic for nic in self._devices.nics if nic.is_efa]

    def _rdma_nics(self) -> list[Nic]:
        if self._host.rdma.value:
            return [
                nic for nic in self._devices.nics if nic.rdma and not (nic.rdma.is_internal or nic.rdma.manages_planes)
            ]
        require(self._host.pci)
        if not (cards := self._devices.bare_cards):
            raise Obstacle(
                "devices", "the host has no RDMA NIC", ["/sys/class/infiniband lists no device"], "", lack=Lack.HARDWARE
            )
        if self._setup.is_in_pod and not self._setup.process.pid:  # The node may well keep them in its own namespace.
            raise Obstacle(
                "devices",
                "the pod has no RDMA device",
                ["/sys/class/infiniband lists none"],
                ASK_FOR_NETWORKS,
                lack=Lack.RDMA_DEVICE,
            )
        raise Obstacle(
            "devices",
            "the NICs have no RDMA device",
            [f"/sys/class/infiniband lists no device, though the PCI bus has {fold(map(str, cards))}"],
            "Load the NIC's RDMA driver (mlx5_ib for ConnectX, bnxt_re for Broadcom), and read the kernel log.",
            lack=Lack.RDMA_DEVICE,
        )

    def _openable(self, nics: list[Nic]) -> list[Nic]:
        environment = self._environment
        place = causes.IN_THE_IMAGE if environment.in_container or self._setup.is_in_pod else "on this host"
        if environment.verbs_library.absent:
            evidence = [f"no libibverbs.so.1 on the loader's path {place}"]
            raise Obstacle("verbs library", causes.NO_VERBS.what, evidence, causes.NO_VERBS.fix_at(place))
        self.steps.append(Decision("verbs library", True, environment.verbs_library.value))
        providers = providers_for(nics, self._setup, self._host)
        cause = causes.WRONG_PROVIDER if providers.refuses_kernel else causes.NO_PROVIDER
        obstacle = Obstacle("provider", cause.what, providers.evidence, cause.fix_at(place))
        return self._with_device_nodes(self._keep(nics, providers.lacking, obstacle, providers.found))

    def _with_device_nodes(self, nics: list[Nic]) -> list[Nic]:
        environment = self._environment
        nodes = set(environment.verbs_nodes.value) - set(environment.forbidden_nodes)
        is_of_host = not (self._setup.is_job or environment.forbidden_nodes)
        advice = f"{causes.NO_DEVICE_NODE.fix} Run this on the host:"
        commands = [load_module("ib_uverbs") if is_of_host else "modprobe ib_uverbs"]
        evidence = [f"/dev/infiniband: {'access is denied' if environment.forbidden_nodes else 'no uverbs node'}"]
        if self._setup.is_in_pod and any(nic.rdma and nic.rdma.verbs_node.value for nic in nics):
            advice, commands = ASK_FOR_NICS, []
        nics = self._keep(
            nics,
            {nic.name for nic in nics if nic.rdma and nic.rdma.verbs_node.value not in nodes},
            Obstacle("device nodes", causes.NO_DEVICE_NODE.what, evidence, advice, *commands),
            f"/dev/infiniband/{fold(nodes)}",
        )
        if not (elsewhere := {nic.name for nic in nics if not is_in_reach(nic, self._setup, self._host)}):
            return nics
        evidence = [f"in another network namespace: {fold(elsewhere)}"]
        advice = (
            ASK_FOR_NETWORKS if self._setup.is_in_pod else "The RDMA devices belong to pods, so run the job in a pod."
        )
        obstacle = Obstacle("namespace", "no RDMA device is in its network namespace", evidence, advice)
        return self._keep(
            nics, elsewhere, obstacle, f"has {fold(nic.name for nic in nics if nic.name not in elsewhere)}"
        )

    def _keep(self, nics: list[Nic], lost: set[str], obstacle: Obstacle, reason: str) -> list[Nic]:
        if not (kept := [nic for nic in nics if nic.name not in lost]):
            raise obstacle
        self.unusable |= dict.fromkeys(lost, obstacle.step)
        if lost:
            reason += f"; none for {fold(lost)}"
        if lost and obstacle.step == "provider":
            reason += f": {'; '.join(obstacle.evidence)}"
        self.steps.append(Decision(obstacle.step, True, reason))
        return kept

    def _active_ports(self, nics: list[Nic]) -> list[tuple[Nic, RdmaPort]]:
        active = [(nic, port) for nic in nics for port in nic.ports if port.state.value == "ACTIVE"]
        usable = [(nic, port) for nic, port in active if port.link_layer.value in (ETHERNET, INFINIBAND)]
        if not usable and self._efa_nics():
            raise self._efa_without_plugin()
        if not usable:
            raise _ports_down([port for nic in nics for port in nic.ports])
        self.steps.append(Decision("ports", True, f"active: {fold(nic.name for nic, _ in usable)}"))
        return usable

    def _select(self, nics: list[Nic], ports: list[tuple[Nic, RdmaPort]]) -> None:
        setup, line = self._setup, self._setup.setting_line("NCCL_IB_HCA")
        listed = parse_name_list(setup.settings.text("NCCL_IB_HCA"), self._environment.version)
        admitted = [(nic, port) for nic, port in ports if listed.admits(nic.name, port.number)]
        # In switchdev, the physical functions' ports can carry nothing.
        self.ports = ([(nic, port) for nic, port in admitted if not nic.has_stand_in] or admitted)[:MAX_DEVICES]
        if not self.ports:
            if wanted := [port for nic in nics for port in nic.ports if listed.admits(nic.name, port.number)]:
                raise _ports_down(wanted, line)
            evidence = [line, f"active RDMA devices: {fold(nic.name for nic, _ in ports)}"]
            if any(port.netdev and listed.admits(port.netdev) != listed.excludes for _, port in ports):
                evidence.append("the list names network interfaces, not RDMA devices")
            fix = f"Correct NCCL_IB_HCA {setup.where('NCCL_IB_HCA')}. This prints the value for this host:"
            of_pod = ["--pod", setup.pod.removeprefix("pod:")] if setup.pod else []
            command = shell("hostcheck", "nccl", "--suggest", *of_pod)
            raise Obstacle("NCCL_IB_HCA", "NCCL_IB_HCA selects no active port", evidence, fix, command)
        self.steps.append(Decision("NCCL_IB_HCA", True, f"selects {fold(nic.name for nic in self.nics)}: {line}"))


def _ports_down(ports: list[RdmaPort], *more: str) -> Obstacle:
    evidence = [*more, *(str(port.state) for port in ports)]
    return Obstacle(
        "ports",
        "no RDMA port that it may use is active",
        evidence,
        "Bring the ports up. This shows their state:",
        "rdma link show",
        lack=Lack.ACTIVE_PORT,
    )


class TransportChoices(NamedTuple):
    """NCCL's choice in every setup."""

    by_setup: Mapping[SetupKey, TransportChoice]

    def of(self, setup: NcclSetup) -> TransportChoice:
        return self.by_setup[setup.key]


@view
def choices(host: Host, devices: Devices, setups: NcclSetups) -> TransportChoices:
    return TransportChoices({setup.key: TransportChoice(setup, host, devices) for setup in setups.all})
