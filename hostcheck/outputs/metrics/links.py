"""The metrics of both ends of a cable: its module, InfiniBand's error ratio, and the switch's PFC."""

from collections.abc import Iterator

from hostcheck.collectors.nic.link_records import LinkReading
from hostcheck.outputs.metrics.counters import COUNTERS
from hostcheck.outputs.metrics.series import Labels, Metric, Series
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.fabric.lossless import RocePort
from hostcheck.rules.views.fabric.margin import Cable, lanes_in_use

MODULE = Metric("hostcheck_module_info", "The cable or module in a port.")
LIGHT = Metric("hostcheck_module_light_dbm", "The light that a lane in use receives or sends.")
LIGHT_LIMIT = Metric("hostcheck_module_light_limit_dbm", "The module's own limit for that.")
TEMPERATURE = Metric("hostcheck_module_temperature_celsius", "The module's temperature.")
TEMPERATURE_LIMIT = Metric("hostcheck_module_temperature_limit_celsius", "The module's own limit for that.")
ERROR_RATIO = Metric("hostcheck_port_fec_error_ratio", "mlxlink's error ratio before FEC, since its last clearing.")
SWITCH_PFC = Metric("hostcheck_switch_pfc_enabled", "Whether the switch port says that a priority has PFC.")
SWITCH_FRAME = Metric("hostcheck_switch_frame_bytes", "The largest frame that the switch port says it takes.")


def link_series(views: Views) -> Iterator[Series]:
    for cable in views.known(Cable):
        if cable.rail and cable.reading.known:
            netdev = cable.name if cable.is_ethernet else None
            labels: Labels = {"nic": cable.rail.nic.name, "port": cable.rail.port.number, "netdev": netdev}
            yield from _module(cable.reading.value, labels)
            yield ERROR_RATIO(cable.reading.value.error_ratio, **labels)
            if not cable.is_ethernet:
                yield from _errors(cable.reading.value, cable.rail.port.gbps.or_none(), labels)
    for port in views.known(RocePort):
        labels = {"nic": port.rail.nic.name, "port": port.rail.port.number, "netdev": port.netdev}
        yield SWITCH_FRAME(port.switch.frame_bytes, **labels)
        if port.switch.pfc.known:
            yield from (SWITCH_PFC(each in port.switch.pfc.value, **labels, priority=each) for each in range(8))


def _module(reading: LinkReading, labels: Labels) -> Iterator[Series]:
    yield MODULE(1 if reading.part else None, **labels, part=reading.part)
    for lane in lanes_in_use(reading):
        yield LIGHT(lane.received, **labels, direction="rx", lane=lane.number)
        yield LIGHT(lane.sent, **labels, direction="tx", lane=lane.number)
    for direction, gauge in (("rx", reading.received), ("tx", reading.sent)):
        for end, limit in zip(("low", "high"), gauge.limits or (), strict=False):
            yield LIGHT_LIMIT(limit, **labels, direction=direction, limit=end)
    for celsius in reading.temperature.values[:1]:
        yield TEMPERATURE(celsius, **labels)
        for end, limit in zip(("low", "high"), reading.temperature.limits or (), strict=False):
            yield TEMPERATURE_LIMIT(limit, **labels, limit=end)


def _errors(reading: LinkReading, gbps: float | None, labels: Labels) -> Iterator[Series]:
    """Under the names of Ethernet's counters, so that one query serves both."""
    if reading.lane_errors and reading.counted_seconds is not None and gbps:
        yield COUNTERS["fec_corrected_errors"](sum(reading.lane_errors), **labels)
        yield COUNTERS["wire_bytes"](reading.counted_seconds * gbps * 1e9 / 8, **labels)
    for lane, count in enumerate(reading.lane_errors, 1):
        yield COUNTERS["fec_lane_errors"](count, **labels, lane=lane)
