"""Checks `nccl-setting-invalid` for a number that NCCL accepts, but that is outside its sensible range."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from hostcheck.collectors.job.nccl_settings import parse_integer
from hostcheck.rules.finding import Finding, Unchecked, info, warning
from hostcheck.rules.nccl.setting_invalid import misread
from hostcheck.rules.views.nccl.setups import NcclSetup


class BadRange(NamedTuple):
    """Values of one setting that nobody is likely to mean."""

    name: str
    lowest: int
    highest: float
    effect: str  # It continues "NAME=VALUE ...".
    instead: str
    is_alarm: bool = True


_TIMEOUT = "20 to 22, which wait 4 to 17 s"
_BAD_RANGES = (
    BadRange(
        "NCCL_IB_TIMEOUT",
        1,
        11,
        "waits less than 10 ms for an acknowledgement, so brief congestion ends the job. The value is an exponent",
        _TIMEOUT,
    ),
    BadRange("NCCL_IB_TIMEOUT", 32, math.inf, "is above 31. The value is an exponent, and not a time", _TIMEOUT, False),
    BadRange("NCCL_IB_RETRY_CNT", 0, 0, "allows no retry, so one timeout ends the job", "7"),
    BadRange("NCCL_IB_RETRY_CNT", 8, math.inf, "is above 7, the most that a NIC can retry", "7", False),
    BadRange("NCCL_IB_TC", 256, math.inf, "is above its largest value, 255", "0 to 255"),
    BadRange("NCCL_IB_FIFO_TC", 256, math.inf, "is above its largest value, 255", "0 to 255"),
    BadRange("NCCL_IB_SL", 16, math.inf, "is above its largest value, 15", "0 to 15"),
    BadRange("NCCL_IB_QPS_PER_CONNECTION", 0, 0, "leaves a connection no queue pair", "1 to 128"),
    BadRange("NCCL_IB_QPS_PER_CONNECTION", 129, math.inf, "is above its largest value, 128", "1 to 128"),
    BadRange("NCCL_IB_ROCE_VERSION_NUM", 3, math.inf, "is not a RoCE version", "2"),
    BadRange("NCCL_BUFFSIZE", 1, 32767, "makes each buffer smaller than 32 KiB. The value is in bytes", "4194304"),
    BadRange("NCCL_CROSS_NIC", 3, math.inf, "is not one of its three modes", "0, 1 or 2", False),
    BadRange("NCCL_SOCKET_NTHREADS", 17, math.inf, "is above 16, so NCCL takes 16", "1 to 16", False),
    BadRange("NCCL_NSOCKS_PERTHREAD", 65, math.inf, "is above 64, the most for a connection", "1 to 64", False),
)


@misread.also()
def out_of_bounds(setup: NcclSetup) -> Iterator[Finding | Unchecked]:
    for bad in _BAD_RANGES:
        setting = setup.settings.values.get(bad.name)
        # The first check reports a value that is not a number.
        if not (setting and setting.value.strip()[:1].isdecimal()):
            continue
        if bad.lowest <= parse_integer(setting.value, -1) <= bad.highest:
            finding = (warning if bad.is_alarm else info)(
                setup,
                f"{bad.name}={setting.value} {bad.effect}",
                evidence=[setting],
                fix=f"Correct or remove {bad.name} {setup.where(bad.name)}. Use {bad.instead}.",
                kind="bounds",
                topics=[bad.name],
            )
            yield setup.graded(finding)
