"""What a site may override. Every field has a default that needs no config."""

from collections.abc import Mapping
from datetime import date
from typing import Literal, NamedTuple

from hostcheck.collectors.names import matches
from hostcheck.rules.finding import Finding, Severity
from hostcheck.rules.known_bad import Entry

RoceMode = Literal["auto", "lossless", "lossy", "pfc-only"]


class Thresholds(NamedTuple):
    """docs/config.md gives the source of each."""

    pause_warning_share: float = 0.05
    pause_storm_share: float = 0.5
    link_downs: float = 1
    symbol_errors_per_second: float = 10
    crc_errors_per_minute: float = 2
    link_recoveries_per_minute: float = 5
    fec_error_ratio: float = 1e-5
    ack_timeouts_per_second: float = 1
    slow_restarts_per_second: float = 10
    sequence_error_share: float = 1e-5
    transmit_discards_per_second: float = 100
    ignored_cnps_per_second: float = 1
    congestion_share: float = 0.01
    pcie_stall_share: float = 0.1
    pcie_correctable_per_minute: float = 60
    oversubscription_info: float = 5
    oversubscription_warning: float = 4
    numa_memory_share: float = 0.96
    memlock_bytes: float = 1 << 30
    bandwidth_share: float = 0.9
    job_startup_seconds: float = 600
    boot_grace_seconds: float = 300


class Silence(NamedTuple):
    rule: str
    reason: str
    subject: str = "*"
    host: str = "*"
    until: date | None = None  # its last day


class Policy(NamedTuple):
    fabric_nics: tuple[str, ...] = ()  # patterns for RDMA names, interface names or PCI addresses
    other_nics: tuple[str, ...] = ()
    expected_gpus: int | None = None
    expected_fabric_nics: int | None = None
    expected_gbps: float | None = None
    drain_rules: tuple[str, ...] = ()  # their alarms drain the node, whatever their scope
    roce_mode: RoceMode = "auto"
    thresholds: Thresholds = Thresholds()
    severities: Mapping[str, Severity] = {}
    silences: tuple[Silence, ...] = ()
    known_bad: tuple[Entry, ...] = ()  # the site's own

    def drains_for(self, finding: Finding) -> bool:
        is_chosen = finding.is_alarm and any(matches(finding.rule, pattern) for pattern in self.drain_rules)
        return is_chosen or (finding.severity == "critical" and finding.scope == "node")

    def silence_for(self, finding: Finding, hostname: str, today: date | None) -> Silence | None:
        """A silence with an end date applies only where the date is known."""
        names = (*(finding.subjects or ("",)), *finding.at_fault("topic")) if self.silences else ()
        for silence in self.silences:
            if (
                matches(finding.rule, silence.rule)
                and matches(hostname, silence.host)
                and any(matches(subject, silence.subject) for subject in names)
                and (silence.until is None or (today is not None and today <= silence.until))
            ):
                return silence
        return None
