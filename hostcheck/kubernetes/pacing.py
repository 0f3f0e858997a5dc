"""Limits an agent's writes, so that 5,000 nodes make under 20 writes a second whatever their hosts do."""

import math
import random

SECONDS_PER_WRITE = 260.0
BURST = 60
HEARTBEAT_SECONDS = (360.0, 540.0)
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 2.0, 360.0


class Allowance:
    """A token bucket."""

    def __init__(self, now: float) -> None:
        self._left, self._counted_at = float(BURST), now

    def take(self, now: float, reserve: int = 0) -> bool:
        """Use up one write and return True, unless that would leave fewer than `reserve`."""
        self._left = min(BURST, self._left + (now - self._counted_at) / SECONDS_PER_WRITE)
        self._counted_at = now
        if self._left < reserve + 1:
            return False
        self._left -= 1
        return True

    def give_back(self) -> None:
        """Refund a write that failed. Its backoff paces it, and it must not delay the first write after an outage."""
        self._left += 1


class Backoff:
    """Waits grow with each failure, at random, so that a fleet does not come back at once."""

    def __init__(self, dice: random.Random) -> None:
        self._dice = dice
        self.reset()

    def reset(self) -> None:
        self.until, self._seconds = -math.inf, _FIRST_RETRY_SECONDS

    def fail(self, now: float) -> None:
        self.until = now + self._seconds * self._dice.uniform(0.5, 1)
        self._seconds = min(2 * self._seconds, _LONGEST_RETRY_SECONDS)
