"""The metrics of GPUs, PCIe links, ports and the lossless chain."""

from collections.abc import Iterator

from hostcheck.collectors.host import Host
from hostcheck.collectors.names import fold
from hostcheck.collectors.nic.counters import AER_KINDS
from hostcheck.outputs.metrics.series import Labels, Metric, Series
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.fabric.lossless import RocePort
from hostcheck.rules.views.fabric.rails import Rails
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.pcie_hops import PcieHops
from hostcheck.rules.views.topology.placement import Placement
from hostcheck.rules.views.topology.roles import Roles

GPU = Metric("hostcheck_gpu_info", "A GPU.")
PATH = Metric("hostcheck_gpu_nic_path", "A GPU's closest fabric NIC, and nvidia-smi's class of the way to it.")
WIDTH = Metric("hostcheck_pcie_link_lanes", "The width of the PCIe link above a device.")
EXPECTED_WIDTH = Metric("hostcheck_pcie_link_expected_lanes", "The width that both ends of the link can do.")
SPEED = Metric("hostcheck_pcie_link_transfers_per_second", "The speed of one lane. An idle GPU lowers it.")
EXPECTED_SPEED = Metric("hostcheck_pcie_link_expected_transfers_per_second", "The speed that both ends can do.")
PCIE_ERRORS = Metric("hostcheck_pcie_errors_total", "AER errors that a device or bridge has logged.")
NIC = Metric("hostcheck_nic_info", "An RDMA device.")
PORT_UP = Metric("hostcheck_port_up", "Whether an RDMA port is ACTIVE.")
PORT_RATE = Metric("hostcheck_port_rate_bytes_per_second", "The line rate of a port that has a link.")
PORT_MTU = Metric("hostcheck_port_mtu_bytes", "The RDMA MTU of an active rail.")
PFC = Metric("hostcheck_pfc_enabled", "Whether a priority has PFC.")
GLOBAL_PAUSE = Metric("hostcheck_global_pause_enabled", "Whether global pause is on.")
ECN = Metric("hostcheck_ecn_enabled", "Whether the NIC reacts to congestion on a priority, or notifies of it.")
TRUST = Metric("hostcheck_trust_dscp", "Whether the NIC takes a packet's priority from its DSCP.")
PRIORITY = Metric("hostcheck_roce_priority", "The priority that RoCE takes with the host's own settings.")


def _gpus(views: Views) -> Iterator[Series]:
    driver = views[Devices].vendor.driver_version.or_none()
    for placed in views[Placement].gpus:
        gpu = placed.gpu
        yield GPU(1, gpu=gpu.number, bdf=gpu.bdf, model=gpu.model, numa_node=placed.numa_node, driver=driver)
        if placed.path.known:
            yield PATH(1, gpu=gpu.number, nic=placed.nic.name if placed.nic else None, path=placed.path.value)


def _link_errors(views: Views) -> Iterator[Series]:
    errors = views[Host].pcie_errors
    for hop in views[PcieHops].all:
        served = fold(map(str, hop.ends))
        for end in filter(None, (hop.upper, hop.lower)):
            for kind in filter(errors.get(end.bdf, {}).__contains__, AER_KINDS):
                yield PCIE_ERRORS(errors[end.bdf][kind].or_none(), bdf=end.bdf, devices=served, kind=kind)


def _links(views: Views) -> Iterator[Series]:
    devices = views[Devices]
    for hop in views[PcieHops].all:
        served = fold(map(str, hop.ends))
        # The figures of these links say nothing of the way that data takes.
        is_guest = devices.is_guest.assuming(False)
        if hop.upper is None or is_guest or (hop.gpu and devices.on_grace) or hop.lower.suspended:
            continue
        for link, width, speed in ((hop.lower.link, WIDTH, SPEED), (hop.expected, EXPECTED_WIDTH, EXPECTED_SPEED)):
            if link.known:
                yield width(link.value.width, bdf=hop.lower.bdf, devices=served)
                yield speed(link.value.speed * 1e9, bdf=hop.lower.bdf, devices=served)


def _ports(views: Views) -> Iterator[Series]:
    rails = {(rail.nic.name, rail.port.number): rail for rail in views[Rails].all}
    for nic in views[Devices].nics:
        role, firmware = views[Roles].of(nic), nic.rdma.firmware.or_none() if nic.rdma else None
        yield NIC(1, nic=nic.name, bdf=nic.bdf, role=role, link_layer=nic.link_layer, firmware=firmware)
        for port in nic.ports:
            # A fabric card's unused second port is no rail.
            rail = rails.get((nic.name, port.number))
            labels: Labels = {"nic": nic.name, "port": port.number, "role": "fabric" if rail else "other"}
            yield PORT_UP(port.state.map("ACTIVE".__eq__).or_none(), **labels)
            if port.state.assuming("DOWN") != "DOWN" and (gbps := rail.gbps if rail else port.gbps).known:
                yield PORT_RATE(gbps.value * 1e9 / 8, **labels)
    for rail in views[Rails].active:
        yield PORT_MTU(rail.mtu.or_none(), nic=rail.nic.name, port=rail.port.number)


def _lossless(views: Views) -> Iterator[Series]:
    for port in views.known(RocePort):
        labels: Labels = {"nic": port.rail.nic.name, "port": port.rail.port.number, "netdev": port.netdev}
        qos = port.qos
        yield TRUST(qos.trust.map("dscp".__eq__).or_none(), **labels)
        yield PRIORITY(port.flows[0].priority.or_none(), **labels)
        if qos.pfc.known:
            yield from (PFC(priority in qos.pfc.value, **labels, priority=priority) for priority in range(8))
        if pause := qos.pause.or_none():
            yield GLOBAL_PAUSE(pause.rx, **labels, direction="rx")
            yield GLOBAL_PAUSE(pause.tx, **labels, direction="tx")
        for side, switches in (("reacts", port.congestion.reacts), ("notifies", port.congestion.notifies)):
            yield from (ECN(on.or_none(), **labels, priority=priority, side=side) for priority, on in switches.items())


DEVICE_SERIES = (_gpus, _link_errors, _links, _ports, _lossless)
