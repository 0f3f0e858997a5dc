"""The PCI tree, as the tools' texts in a capture show it together."""

from hostcheck.collectors.fact import Fact, FromText
from hostcheck.collectors.machine.pci import PciDevice, PciTree
from hostcheck.collectors.machine.tools.lspci import LSPCI
from hostcheck.collectors.machine.tools.lspci_tree import LSPCI_TREE
from hostcheck.collectors.machine.tools.topology_xml import LSTOPO
from hostcheck.collectors.sources.base import Source


def read_pci_texts(source: Source) -> Fact[PciTree]:
    """Merge the tools' texts into one PCI tree.

    One text gives the devices' places. Where two give another fact, the more detailed text counts.
    """
    listed, drawn, described = source.stored(LSPCI), source.stored(LSPCI_TREE), source.stored(LSTOPO)
    texts = [fact for fact in (listed, drawn, described) if fact.known]
    if not texts:
        return listed
    # `lspci -s` or `-d` shows no tree, and must not shrink the host that another text shows.
    placing = next((fact for fact in (drawn, listed, described) if _shows_places(fact)), texts[0])
    tree = {**listed.assuming({}), **placing.value}
    for key, placed in tree.items():
        versions = [fact.value[key] for fact in texts if key in fact.value]
        tree[key] = _merge(versions)._replace(root=placed.root, bridges=placed.bridges)
    return FromText(tree, ", ".join(fact.origin for fact in texts))


def _shows_places(tree: Fact[PciTree]) -> bool:
    return any(device.root for device in tree.assuming({}).values())


def _merge(versions: list[PciDevice]) -> PciDevice:
    merged = versions[0]
    for other in versions[1:]:
        given = {name: value for name, value in other._asdict().items() if _is_given(value)}
        merged = merged._replace(**{name: given[name] for name in given if not _is_given(getattr(merged, name))})
    return merged


def _is_given(value: object) -> bool:
    return value.known or value.absent if isinstance(value, Fact) else value is not None
