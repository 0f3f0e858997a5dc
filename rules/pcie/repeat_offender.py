from collections.abc import Iterator
from datetime import datetime, timezone

from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Named, critical, shell
from hostcheck.rules.history import History


@rule("repeat-offender", scope="node")
def keeps_failing(history: History) -> Iterator[Finding]:
    """One device has had three episodes of hardware faults within seven days.

    A reboot or a quiet hour ends each episode, but the device will fail under the next job too. The finding stands
    until `hostcheck ack repeat-offender`, and then the count begins again. These faults count: Xids and other GPU
    errors, a lost device, PCIe errors, a degraded PCIe link or NVLink, and a port that is down, slow, flapping or
    damaging packets. A link that keeps flapping counts once each hour.

    Not counted: faults of the configuration, of jobs or of the network, throttling, silenced findings, a second
    finding of one incident, and a fault of most GPUs or rails at once, as when a switch restarts.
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
