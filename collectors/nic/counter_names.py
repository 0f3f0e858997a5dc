"""The counters worth reading, and what each means in terms that are the same for every vendor."""

from collections.abc import Mapping
from typing import NamedTuple


class Meaning(NamedTuple):
    signal: str  # its unit is events or packets, unless the name ends in "seconds" or "bytes"
    scale: float = 1  # from the raw value to that unit
    ceiling: int | None = None  # where it sticks, instead of wrapping
    priority: int | None = None
    lane: int | None = None  # from 1


def _table(rows: Mapping[str, str | Meaning]) -> dict[str, Meaning]:
    """Return the meaning of each counter name. A name with {p} in it stands for one counter per priority."""
    table = {}
    for name, row in rows.items():
        meaning = Meaning(row) if isinstance(row, str) else row
        if "{p}" in name:
            table.update({name.replace("{p}", str(p)): meaning._replace(priority=p) for p in range(8)})
        else:
            table[name] = meaning
    return table


_PAUSED, _PAUSING = Meaning("pause_received_seconds", 1e-6), Meaning("pause_sent_seconds", 1e-6)

# ports/N/counters, which InfiniBand's specification names. Each read is a firmware command.
PORT = _table(
    {
        "link_downed": Meaning("link_downs", ceiling=255),
        "link_error_recovery": Meaning("link_recoveries", ceiling=255),
        "symbol_error": Meaning("symbol_errors", ceiling=65535),
        "port_rcv_errors": Meaning("receive_errors", ceiling=65535),
        "local_link_integrity_errors": Meaning("integrity_errors", ceiling=15),
        "excessive_buffer_overrun_errors": Meaning("buffer_overruns", ceiling=15),
        "port_xmit_discards": Meaning("transmit_discards", ceiling=65535),
        "port_rcv_data": Meaning("received_bytes", 4),
        "port_xmit_data": Meaning("sent_bytes", 4),
        "port_rcv_packets": "received_packets",
        "port_xmit_packets": "sent_packets",
    }
)

HARDWARE_BY_DRIVER: Mapping[str, Mapping[str, str | Meaning]] = {
    "mlx5": {
        "np_ecn_marked_roce_packets": "ecn_marked_packets",
        "np_cnp_sent": "cnps_sent",
        "rp_cnp_handled": "cnps_handled",
        "rp_cnp_ignored": "cnps_ignored",
        "out_of_sequence": "out_of_sequence_packets",
        "packet_seq_err": "sequence_errors",
        "local_ack_timeout_err": "ack_timeouts",
        "roce_slow_restart": "slow_restarts",
        "req_transport_retries_exceeded": "retries_exceeded",
    },
    "bnxt_re": {
        "rx_ecn_marked_pkts": "ecn_marked_packets",
        "tx_cnp_pkts": "cnps_sent",
        "rx_cnp_pkts": "cnps_handled",
        "seq_err_naks_rcvd": "sequence_errors",
        "to_retransmits": "ack_timeouts",
        "max_retry_exceeded": "retries_exceeded",
        "rx_roce_discards": "roce_discards",
        "tx_pkts": "sent_packets",
    },
    "efa": {
        "tx_bytes": "sent_bytes",
        "rx_bytes": "received_bytes",
        "rx_pkts": "received_packets",
        "rx_drops": "receive_drops",
        "retrans_pkts": "retransmitted_packets",
        "retrans_timeout_events": "path_timeouts",
        "unresponsive_remote_events": "unresponsive_peers",
        "impaired_remote_conn_events": "impaired_connections",
    },
    "irdma": {
        "RxECNMrkd": "ecn_marked_packets",
        "cnpSent": "cnps_sent",
        "cnpHandled": "cnps_handled",
        "cnpIgnored": "cnps_ignored",
    },
    "ionic": {
        "tx_rdma_ucast_bytes": "sent_bytes",
        "rx_rdma_ucast_bytes": "received_bytes",
        "rx_rdma_ecn_pkts": "ecn_marked_packets",
        "tx_rdma_cnp_pkts": "cnps_sent",
        "rx_rdma_cnp_pkts": "cnps_handled",
        "req_rx_pkt_seq_err": "sequence_errors",
        "resp_rx_outouf_seq": "out_of_sequence_packets",
        "tx_rdma_ack_timeout": "ack_timeouts",
        "req_tx_retry_excd_err": "retries_exceeded",
    },
    "rxe": {
        "link_downed": "link_downs",
        "rcvd_seq_err": "sequence_errors",
        "retry_exceeded_err": "retries_exceeded",
        "sent_pkts": "sent_packets",
        "rcvd_pkts": "received_packets",
    },
}

_ETHTOOL_BY_DRIVER: Mapping[str, Mapping[str, str | Meaning]] = {
    "mlx5": {
        "rx_prio{p}_pause_duration": _PAUSED,
        "tx_prio{p}_pause_duration": _PAUSING,
        "rx_global_pause_duration": _PAUSED,
        "tx_global_pause_duration": _PAUSING,
        "rx_prio{p}_pause": "pause_frames_received",
        "tx_prio{p}_pause": "pause_frames_sent",
        "rx_global_pause": "pause_frames_received",
        "tx_global_pause": "pause_frames_sent",
        "tx_pause_storm_warning_events": "pause_storm_warnings",
        "tx_pause_storm_error_events": "pause_storm_errors",
        "tx_prio{p}_bytes": "priority_sent_bytes",
        "tx_vport_rdma_unicast_bytes": "rdma_sent_bytes",
        "rx_prio{p}_discards": "discards",
        "rx_crc_errors_phy": "crc_errors",
        "rx_pcs_symbol_err_phy": "pcs_errors",
        "rx_corrected_bits_phy": "fec_corrected_errors",
        "rx_bits_phy": Meaning("wire_bytes", 1 / 8),
        **{f"rx_err_lane_{lane}_phy": Meaning("fec_lane_errors", lane=lane + 1) for lane in range(8)},
        "link_down_events_phy": "link_downs",
        "rx_pci_signal_integrity": "pcie_recoveries",
        "outbound_pci_stalled_rd_events": "pcie_read_stall_seconds",
        "outbound_pci_stalled_wr_events": "pcie_write_stall_seconds",
    },
    "bnxt_en": {
        "pfc_pri{p}_rx_duration_us": _PAUSED,
        "pfc_pri{p}_tx_duration_us": _PAUSING,
        "rx_pfc_ena_frames_pri{p}": "pause_frames_received",
        "tx_pfc_ena_frames_pri{p}": "pause_frames_sent",
        "rx_pause_frames": "pause_frames_received",
        "tx_pause_frames": "pause_frames_sent",
        "rx_fcs_err_frames": "crc_errors",
        "rx_pcs_symbol_err": "pcs_errors",
        "rx_corrected_bits": "fec_corrected_errors",
        "link_down_events": "link_downs",
    },
    "ice": {
        "rx_priority_{p}_xoff.nic": "pause_frames_received",
        "tx_priority_{p}_xoff.nic": "pause_frames_sent",
        "link_xoff_rx.nic": "pause_frames_received",
        "link_xoff_tx.nic": "pause_frames_sent",
        "rx_dropped.nic": "discards",
        "rx_crc_errors.nic": "crc_errors",
    },
    "ionic": {
        "rx_pripause_{p}_1us_count": _PAUSED,
        "tx_pripause_{p}_1us_count": _PAUSING,
        "frames_rx_pripause": "pause_frames_received",
        "frames_tx_pripause": "pause_frames_sent",
        "frames_rx_dropped": "discards",
        "frames_rx_bad_fcs": "crc_errors",
    },
    "others": {"rx_crc_errors": "crc_errors"},
}

# Vendors' drivers borrow each other's names, so a name means the same on every NIC.
HARDWARE = _table({name: row for rows in HARDWARE_BY_DRIVER.values() for name, row in rows.items()})
ETHTOOL = _table({name: row for rows in _ETHTOOL_BY_DRIVER.values() for name, row in rows.items()})
NETDEV = _table({"carrier_down_count": "link_downs"})
MEANINGS: Mapping[str, Meaning] = HARDWARE | ETHTOOL | NETDEV | PORT
