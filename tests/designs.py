"""Server designs as they are sold, each of which can be built with one rail in another slot."""

from typing import NamedTuple

from tests.builder import Server
from tests.platforms import add_function

CX6, CX6_DX, CX7, BLUEFIELD_3 = 0x101B, 0x101D, 0x1021, 0xA2DC


class Card(NamedTuple):
    model: int
    gbps: int
    link_layer: str = "Ethernet"
    ports: int = 1


class Design(NamedTuple):
    """A slot is ("switch", n) for the nth PCIe switch, or ("cpu", n) for a root port of socket n."""

    gpus_per_switch: tuple  # the first half of the switches is on socket 0
    rail: Card
    rail_slots: tuple
    others: tuple = ()  # pairs of a card and its slot
    gpus_on_cpu: tuple = ()  # the socket of each GPU that has no switch

    @property
    def slots(self):
        return [*on_switches(len(self.gpus_per_switch)), *ON_BOTH_CPUS]

    def build(self, moved=None, to=None):
        """The rails are named rail_0, rail_1 and so on. `moved` is the number of the one that is in slot `to`."""
        server = Server()
        switches = []
        for number, gpus in enumerate(self.gpus_per_switch):
            switches.append(server.switch(node=number * 2 // len(self.gpus_per_switch)))
            for _ in range(gpus):
                server.add_gpu(switches[-1])
        for node in self.gpus_on_cpu:
            server.add_gpu(server.root_port(node))

        def plug(card, slot, name):
            below = switches[slot[1]] if slot[0] == "switch" else server.root_port(slot[1])
            nic = server.add_nic(below, card.model, name=name, gbps=card.gbps, link_layer=card.link_layer)
            if card.ports == 2:
                address = nic.address.replace("198.18", "198.19")
                add_function(server, nic, 1, name=f"{name}b", netdev=f"{nic.netdev}b", address=address)

        for number, slot in enumerate(self.rail_slots):
            plug(self.rail, to if number == moved else slot, f"rail_{number}")
        for number, (card, slot) in enumerate(self.others):
            plug(card, slot, f"storage_{number}")
        return server


def on_switches(count, each=1):
    return tuple(("switch", number) for number in range(count) for _ in range(each))


ON_BOTH_CPUS = (("cpu", 0), ("cpu", 1))
NDR, HDR = Card(CX7, 400, "InfiniBand"), Card(CX6, 200, "InfiniBand")


def on_both_cpus(card):
    return tuple((card, slot) for slot in ON_BOTH_CPUS)


DESIGNS = {
    "dgx-h100": Design((1,) * 8, NDR, on_switches(8), on_both_cpus(Card(CX7, 200, ports=2))),
    "dgx-h100-infiniband-storage": Design((1,) * 8, NDR, on_switches(8), on_both_cpus(NDR._replace(ports=2))),
    "dgx-a100": Design((2,) * 4, HDR, on_switches(4, each=2), on_both_cpus(HDR._replace(ports=2))),
    "hgx-storage-on-a-switch": Design((1,) * 8, NDR, on_switches(8), ((Card(CX6_DX, 100, ports=2), ("switch", 0)),)),
    "hgx-roce-storage-on-a-switch": Design(
        (1,) * 8, Card(CX7, 400), on_switches(8), ((Card(CX7, 200, ports=2), ("switch", 0)),)
    ),
    "hgx-bluefield-beside-a-rail": Design(
        (1,) * 8, Card(CX7, 400), on_switches(8), ((Card(BLUEFIELD_3, 200), ("switch", 4)),)
    ),
    "hgx-two-port-rails": Design((1,) * 4, Card(CX7, 200, ports=2), on_switches(4), on_both_cpus(Card(CX6_DX, 100))),
    "hgx-one-rail-for-two-gpus": Design((2,) * 4, HDR, on_switches(4), ((Card(CX6_DX, 100, ports=2), ("cpu", 0)),)),
    "pcie-four-and-one": Design((4, 4), Card(CX7, 200), on_switches(2), ((Card(0x1015, 25, ports=2), ("cpu", 0)),)),
    "pcie-four-and-two": Design((4, 4), HDR, on_switches(2, each=2), ((Card(CX6, 100, "InfiniBand"), ("cpu", 0)),)),
    "pcie-bluefields-on-the-switches": Design(
        (4, 4), HDR, on_switches(2), tuple((Card(0xA2D6, 100), slot) for slot in on_switches(2))
    ),
    "no-switches": Design((), HDR, ON_BOTH_CPUS, ((Card(CX6, 100, "InfiniBand"), ("cpu", 0)),), (0, 0, 1, 1)),
}
