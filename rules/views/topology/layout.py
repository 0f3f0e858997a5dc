"""How NICs stand to the GPUs, as far as their roles depend on it."""

from collections.abc import Sequence
from typing import NamedTuple

from hostcheck.rules.views.topology.devices import Gpu, Nic
from hostcheck.rules.views.topology.paths import DISTANCE, Paths


class _Home(NamedTuple):
    """The GPUs that are closest to a NIC."""

    distance: int
    gpus: tuple[int, ...]  # by their places in the list


class Layout:
    """Which GPUs each NIC is closest to, and how well a set of NICs serves them."""

    def __init__(self, gpus: Sequence[Gpu], paths: Paths) -> None:
        self._gpus = gpus
        self._paths = paths
        self._homes: dict[str, _Home] = {}

    def distance(self, nic: Nic) -> int:
        return self._home(nic).distance

    def is_beside_a_gpu(self, nic: Nic) -> bool:
        """Under its PCIe root."""
        return self.distance(nic) <= DISTANCE["PHB"]

    def is_placed(self, nic: Nic) -> bool:
        return all(self._paths.between(gpu, nic).known for gpu in self._gpus)

    def is_on_a_gpus_switch(self, nic: Nic) -> bool:
        return bool(self._gpus) and self.distance(nic) == DISTANCE["PXB"]

    def unserved(self, nics: Sequence[Nic]) -> int:
        """How many GPUs have none of these on their own switch."""
        return sum(not any(self._paths.distance(gpu, nic) == DISTANCE["PXB"] for nic in nics) for gpu in self._gpus)

    def served(self, nics: Sequence[Nic]) -> int:
        """How many GPUs have one of these under their own root."""
        return sum(any(self._paths.distance(gpu, nic) <= DISTANCE["PHB"] for nic in nics) for gpu in self._gpus)

    def leaves_a_gap(self, nic: Nic, fabric: list[Nic], core: list[Nic]) -> bool:
        """It sits as close to GPUs as the rails do, and without it those GPUs have fewer NICs than others."""
        if not self._gpus:
            # Beside eight rails there is no gap: a slower card of their model serves storage.
            return nic.is_cabled and nic.model == core[0].model and len(core) not in (8, 16)
        closest = min(map(self.distance, core))
        if self.distance(nic) > closest:
            return False
        homes = [self._home(each) for each in core if self.distance(each) == closest]
        share_of = {home: self._share(home, core) for home in set(homes)}
        shares = sorted(share_of[home] for home in homes)
        # More than one NIC for each GPU is the design only if most have that many.
        best = max(min(shares[-1], 1), shares[(len(shares) - 1) // 2])
        return self._share(self._home(nic), fabric) < best

    def _home(self, nic: Nic) -> _Home:
        if nic.name not in self._homes:
            distances = [self._paths.distance(gpu, nic) for gpu in self._gpus]
            least = min(distances, default=0)
            self._homes[nic.name] = _Home(least, tuple(place for place, far in enumerate(distances) if far == least))
        return self._homes[nic.name]

    def _share(self, home: _Home, fabric: list[Nic]) -> float:
        """Fabric NICs for each of these GPUs."""
        gpu = self._gpus[home.gpus[0]]
        return sum(self._paths.distance(gpu, each) <= home.distance for each in fabric) / len(home.gpus)
