"""How a benchmark judges a ratio."""

from typing import NamedTuple


class Row(NamedTuple):
    """`target` is the aim. `limit` ends the benchmark with an error: a little above today's figure, noise included."""

    name: str
    target: float
    limit: float

    def holds(self, ratio, figures=""):
        """Prints the row."""
        verdict = "  PAST THE LIMIT" if ratio > self.limit else "  above the target" if ratio > self.target else ""
        bounds = f"target {self.target:g}x, limit {self.limit:g}x"
        print(f"{self.name}: {ratio:.2f}x{f' ({figures})' if figures else ''}, {bounds}{verdict}", flush=True)
        return ratio <= self.limit
