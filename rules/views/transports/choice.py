"""The network that a transfer library can use, step by step, by its row in the table of libraries."""

from hostcheck.collectors.fact import Cause, Known, Unknown, Unseen
from hostcheck.collectors.host import Host
from hostcheck.collectors.job.activity import OWN_VERBS, Activity
from hostcheck.collectors.libraries import TransportList, maps_any
from hostcheck.collectors.names import fold
from hostcheck.collectors.nic.rdma_records import RdmaPort
from hostcheck.rules.views.nccl.setups import NcclSetup
from hostcheck.rules.views.nccl.transport import Decision, Obstacle, TransportChoice
from hostcheck.rules.views.topology.devices import Devices, Nic
from hostcheck.rules.views.transports.lists import Transports, admits, allowed_transports

Ports = list[tuple[Nic, RdmaPort]]


class TransferChoice(TransportChoice):
    """The ports that one transfer library can use in one setup, or what keeps it from RDMA."""

    def __init__(self, setup: NcclSetup, activity: Activity, host: Host, devices: Devices) -> None:
        self._library, self._activity = setup.environment.library, activity
        self.allowed: Transports | None = None  # by its list of transports, if it has one
        self.is_deliberate = False  # a setting leaves out RDMA, but keeps a direct path between GPUs
        self.is_fatal_without_rdma = False
        super().__init__(setup, host, devices)
        if self.transport.known and self.transport.value == "socket" and not self._library.has_tcp:
            self.transport = Known("none", self.transport.origin)

    def _decide(self) -> None:
        setup, library = self._setup, self._library
        if off := setup.settings.switched(*library.rdma_off):
            fix = f"Remove {off.name} {setup.where(off.name)}. Any value switches RDMA off, even 0."
            raise Obstacle("RDMA switch", f"{off.name} switches RDMA off", [str(off)], fix)
        if other := setup.settings.switched(*library.nvlink_on):
            raise Unseen(str(other), "it asks for NVLink in place of RDMA")
        if library.transports:
            self._require_transports(library.transports)
        nics = self._rdma_nics()
        if maps_any(self._activity.libraries, OWN_VERBS) or self._activity.holds_verbs_device:
            nics = self._with_device_nodes(nics)
        else:
            nics = self._openable(self._with_device_nodes(nics))
            self.steps = list(dict.fromkeys(self.steps))
        ports = [(nic, port) for nic in nics if nic.is_efa for port in nic.ports] or self._active_ports(nics)
        self.ports = self._listed(ports)
        if library.transports and self.allowed:
            self.ports = self._able(self.ports, library.transports, self.allowed.rdma)
        if setup.settings.is_partial:  # The ports stay, because its modules can still be judged.
            self.transport = Unknown(str(setup), Cause.OVERWRITTEN)
            self.steps.append(Decision("variables", None, Cause.OVERWRITTEN.value))

    def _require_transports(self, table: TransportList) -> None:
        setup, name = self._setup, table.variable
        allowed = self.allowed = allowed_transports(table, setup.settings.known_text(name))
        line = setup.setting_line(name)
        if not allowed.rdma:
            self.is_deliberate = allowed.joins_gpus
            fix = f"Allow the transport {table.example} in {name} {setup.where(name)}, or remove {name}."
            raise Obstacle(name, f"{name} allows no RDMA transport", [line], fix)
        if not allowed.can_connect:
            self.is_fatal_without_rdma = True
            fix = (
                f"Add {table.example} to {name} {setup.where(name)}. That alias includes a transport that can set up "
                "connections."
            )
            raise Obstacle(name, f"{name} allows no transport that can set up an RDMA connection", [line], fix)
        self.steps.append(Decision(name, True, f"allows RDMA: {line}"))

    def _listed(self, ports: Ports) -> Ports:
        setup, variable = self._setup, self._setup.variables.devices
        setting, line = setup.settings.values.get(variable), setup.setting_line(variable)
        if listed := [each for each in ports if admits(setting and setting.value, each[0].name, each[1].number)]:
            self.steps.append(Decision("devices", True, f"selects {fold((nic.name for nic, _ in listed))}: {line}"))
            return listed
        name = setting.name if setting else variable
        interfaces = {each.name for each in self._environment.interfaces.assuming(())}
        names_interfaces = setting is not None and interfaces.issuperset(setting.value.split(","))
        self.is_deliberate = names_interfaces and self.allowed is not None and self.allowed.joins_gpus
        evidence = [line, f"active RDMA devices: {fold(nic.name for nic, _ in ports)}"]
        if names_interfaces:
            evidence.append("the list names network interfaces, which are used over TCP")
        fix = f"Name whole RDMA devices in {name} {setup.where(name)}, or remove it."
        raise Obstacle("devices", f"{name} selects no active RDMA port", evidence, fix)

    def _able(self, ports: Ports, table: TransportList, allowed: frozenset[str]) -> Ports:
        """Return the ports whose NICs have one of the allowed transports."""
        setup, name = self._setup, table.variable

        def transports_of(nic: Nic) -> set[str]:
            driver = nic.rdma and nic.rdma.driver
            return {each for each in allowed if not driver or table.needs_driver.get(each, driver) == driver}

        def lacks_shared_queues(nic: Nic) -> bool:
            device = self._host.active_mtus.devices.get(nic.name)
            needs_them = not nic.is_efa and not transports_of(nic).isdisjoint(table.needs_shared_queues.split())
            return needs_them and device is not None and device.limits.get("max_srq") == 0

        names = fold(nic.name for nic, _ in ports)
        if not (ports := [each for each in ports if transports_of(each[0])]):
            evidence = [setup.setting_line(name), f"{names} have none of {', '.join(sorted(allowed))}"]
            fix = f"Add {table.example} to {name} {setup.where(name)}."
            raise Obstacle(name, f"{name} allows only RDMA transports for another vendor's NICs", evidence, fix)
        if not (ports := [each for each in ports if not lacks_shared_queues(each[0])]):
            what = "the NICs have no shared receive queues, which its reliable RDMA transports need"
            fix = "Install a NIC driver and firmware that have shared receive queues, or use another transfer library."
            raise Obstacle("shared queues", what, [f"libibverbs reports max_srq 0 for {names}"], fix)
        return ports
