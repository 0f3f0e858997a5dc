"""Where NICs sit relative to the GPUs, as far as their roles depend on it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from hostcheck.rules.views.topology.devices import Gpu, Nic
from hostcheck.rules.views.topology.paths import DISTANCE, Paths

_OWN_ROOT = DISTANCE["PHB"]


class _Home(NamedTuple):
    """The GPUs that are closest to a NIC."""

    distance: int
    gpus: tuple[int, ...]  # by their places in the list


def cards_of(nics: Sequence[Nic]) -> set[str]:
    """Return the physical cards that hold these NICs. A card with two ports usually shows as two NICs."""
    return {nic.card for nic in nics}


class Layout:
    """Tells which GPUs each NIC is closest to, and how well a set of NICs serves them."""

    def __init__(self, gpus: Sequence[Gpu], paths: Paths) -> None:
        self._gpus = gpus
        self._paths = paths
        self._homes: dict[str, _Home] = {}

    def is_beside_a_gpu(self, nic: Nic) -> bool:
        """Return whether the NIC is under the same PCIe root as some GPU."""
        return self._home(nic).distance <= _OWN_ROOT

    def served(self, nics: Sequence[Nic]) -> int:
        """Return how many GPUs have one of these NICs under their own PCIe root."""
        return sum(1 for gpu in self._gpus if self._closest(gpu, nics, _OWN_ROOT))

    def far_ones(self, nics: Sequence[Nic]) -> list[Nic]:
        """Return those NICs that are no GPU's closest NIC under its own root.

        No NIC is far if all are, as on a board without PCIe switches. Nor is one whose place is unknown.
        """
        closest: set[str] = set()
        for gpu in self._gpus:
            closest.update(nic.name for nic in self._closest(gpu, nics, _OWN_ROOT))
        return [nic for nic in nics if closest and nic.name not in closest and self._is_placed(nic)]

    def missing_cards(self, rails: Sequence[Nic]) -> int:
        """Return how many more cards it would take to give each group of GPUs the same number.

        A group is the GPUs that have the same closest rails. Cards that could be spread evenly count as complete.
        """
        if not rails or not self._gpus:
            return 0
        reach = max(_OWN_ROOT, min(self._home(nic).distance for nic in rails))
        sizes: dict[frozenset[str], int] = {}
        for gpu in self._gpus:
            cards = frozenset(cards_of(self._closest(gpu, rails, reach)))
            sizes[cards] = sizes.get(cards, 0) + 1
        gpus_without_rail = sizes.pop(frozenset(), 0)
        groups = len(sizes) + math.ceil(gpus_without_rail / max(sizes.values()))
        present = len(cards_of(rails))
        usual_per_group = max(1, math.floor(present / groups + 0.5))
        return max(0, usual_per_group * groups - present)

    def fills_a_gap(self, nic: Nic, fabric: Sequence[Nic], working: Sequence[Nic]) -> bool:
        """Return whether the NIC is as close as the working rails are to some GPUs that are short of NICs."""
        if not self._gpus:
            # Beside eight rails there is no gap: a slower card of their model serves storage.
            return nic.is_cabled and nic.model == working[0].model and len(working) not in (8, 16)
        homes = [self._home(rail) for rail in working]
        closest = min(home.distance for home in homes)
        if self._home(nic).distance > closest:
            return False
        share_of = {home: self._share(home, working) for home in set(homes)}
        shares = sorted(share_of[home] for home in homes if home.distance == closest)
        # More than one NIC for each GPU is the design only if most have that many.
        best = max(min(shares[-1], 1), shares[(len(shares) - 1) // 2])
        return self._share(self._home(nic), fabric) < best

    def _is_placed(self, nic: Nic) -> bool:
        return all(self._paths.between(gpu, nic).known for gpu in self._gpus)

    def _closest(self, gpu: Gpu, nics: Sequence[Nic], reach: int) -> list[Nic]:
        distances = [self._paths.distance(gpu, nic) for nic in nics]
        least = min([*distances, reach])
        return [nic for nic, distance in zip(nics, distances, strict=True) if distance == least]

    def _home(self, nic: Nic) -> _Home:
        if nic.name not in self._homes:
            distances = [self._paths.distance(gpu, nic) for gpu in self._gpus]
            least = min(distances, default=0)
            self._homes[nic.name] = _Home(least, tuple(place for place, far in enumerate(distances) if far == least))
        return self._homes[nic.name]

    def _share(self, home: _Home, fabric: Sequence[Nic]) -> float:
        """Return the number of fabric NICs for each of these GPUs."""
        gpu = self._gpus[home.gpus[0]]
        return sum(self._paths.distance(gpu, nic) <= home.distance for nic in fabric) / len(home.gpus)
