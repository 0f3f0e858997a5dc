from collections.abc import Iterator
from datetime import datetime, timezone

from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Named, critical, shell
from hostcheck.rules.history import History


@rule("repeat-offender", scope="node")
def keeps_failing(history: History) -> Iterator[Finding]:
    """One device has had three hardware faults within seven days.

    Even if a reboot cleared each fault, the device will probably fail again. The finding stays until `hostcheck ack
    repeat-offender` restarts the count. The rule counts GPU errors, lost devices, and faults of PCIe links, NVLinks and
    ports. A flapping link counts once an hour.

    It does not count throttling, silenced findings, or config, job and network faults. Nor does it count a fault of
    most GPUs or rails at once, such as a switch restart. One incident counts once.
    """
    if not history.offenders:
        raise NotApplicable
    for bdf, offences in history.offenders.items():
        latest = offences[-1]
        evidence = [
            f"{datetime.fromtimestamp(offence.time, timezone.utc):%F %H:%M:%S} UTC: {offence.rule}: {offence.what}"
            for offence in offences
        ]
        yield critical(
            Named(latest.label, latest.ids),
            f"has had {len(offences)} hardware faults within seven days, so it will probably fail again",
            evidence=evidence,
            fix="Have the device or its cable replaced. `hostcheck history` shows each episode. After the repair, run:",
            commands=[shell("hostcheck", "ack", "repeat-offender", "--device", bdf)],
        )
