"""A point in time whose age does not change when someone steps the wall clock."""

from typing import NamedTuple

from hostcheck.collectors.machine.system import Clock


class Moment(NamedTuple):
    """Ages are measured by uptime. The wall clock only bridges a reboot."""

    boot_id: str = ""  # empty if the uptime is not known
    uptime: float = 0.0
    time: float = 0.0  # Unix time, or 0 if it is not known

    def age_at(self, now: "Moment") -> float:
        """Return the seconds from this moment until `now`, or 0 if there is no way to tell."""
        if self.boot_id and self.boot_id == now.boot_id:
            return now.uptime - self.uptime
        return max(0.0, now.time - self.time) if self.time else 0.0

    def in_boot_of(self, now: "Moment") -> "Moment":
        """Return the same moment, counted from the present boot. Its uptime is negative if it was before that boot."""
        if not now.boot_id or self.boot_id == now.boot_id:
            return self
        uptime = now.uptime - self.age_at(now)
        # It was before this boot, even if the wall clock has been set back since.
        return Moment(now.boot_id, min(uptime, -1.0) if self.boot_id else uptime, self.time)


def moment_of(clock: Clock) -> Moment:
    """Return the moment at which the host's clock was read."""
    return Moment(
        clock.boot_id.assuming("") if clock.uptime.known else "", clock.uptime.assuming(0.0), clock.now or 0.0
    )
