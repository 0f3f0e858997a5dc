from collections.abc import Iterator

from hostcheck.collectors.names import natural
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, warning
from hostcheck.rules.siblings import usual
from hostcheck.rules.steps import REBOOT
from hostcheck.rules.views.fabric.rails import Rail, Rails


@rule("rdma-firmware-mismatch", scope="node")
def odd_firmware(rail: Rail, rails: Rails) -> Iterator[Finding | Unchecked]:
    """A fabric NIC runs other firmware than the equal boards beside it.

    That is usually a replaced card, which may also have lost the settings that are kept in firmware.
    """
    if len(rails.siblings) < 2 or rail.nic.is_software:
        raise NotApplicable
    firmware, board = rail.device.firmware.value, rail.device.board.if_absent("").value
    alike = [each for each in rails.siblings if each.device.board.assuming("") == board]
    versions = [each.device.firmware for each in alike if board or each.nic.model == rail.nic.model]
    common = usual(version.map(lambda text: (tuple(natural(text)), text)) for version in versions)
    if common and firmware != common[1]:
        yield warning(
            rail.nic,
            f"runs firmware {firmware}, the other boards of its kind {common[1]}",
            evidence=[rail.device.firmware, *([rail.device.board] if board else [])],
            fix=f"Flash {common[1]} with the vendor's tool, copy a sibling's firmware settings, and reboot.",
            steps=[REBOOT],
        )
