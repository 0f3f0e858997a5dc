from collections.abc import Iterator

from hostcheck.collectors.names import natural
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, warning
from hostcheck.rules.siblings import usual
from hostcheck.rules.steps import REBOOT
from hostcheck.rules.views.fabric.rails import Rail, Rails


@rule("rdma-firmware-mismatch", scope="node")
def odd_firmware(rail: Rail, rails: Rails) -> Iterator[Finding | Unchecked]:
    """A fabric NIC runs different firmware from the host's identical NICs.

    It is usually a replacement card, which may also lack the right firmware settings.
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
            f"runs firmware {firmware}, but the other NICs of this model run {common[1]}",
            evidence=[rail.device.firmware, *([rail.device.board] if board else [])],
            fix=f"Flash {common[1]} with the vendor's tool, copy the firmware settings of another NIC, and reboot.",
            steps=[REBOOT],
        )
