"""Which of AMD's tools are run on a live host."""

import pytest

from hostcheck.collectors.gpu.amd import read_amd
from hostcheck.collectors.host import collect
from hostcheck.collectors.sources.capture import Capture
from tests.gpu_texts import address, amd_smi_xgmi, capture, kfd_files, showbus, showtopo
from tests.rules.gpu.verdicts import MI300X, on_bus

AMD_SMI = {"/commands/amd-smi_xgmi": amd_smi_xgmi([512] * 2), "/commands/amd-smi_topology_--json": "[]"}
ROCM_SMI = {"/commands/rocm-smi_--showbus": showbus(map(address, (0, 1))), "/commands/rocm-smi_--showtopo": showtopo(2)}


class Live(Capture):
    live = True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.answered = []

    def stored_commands(self):
        return []

    def command(self, *argv, **options):
        if (output := super().command(*argv, **options)).known:
            self.answered.append(" ".join(argv))
        return output


@pytest.mark.parametrize(
    ("files", "calls"),
    [
        (kfd_files([0, 1]) | AMD_SMI | ROCM_SMI, ["amd-smi xgmi"]),
        (kfd_files([0, 1], bandwidth=lambda a, b: None) | AMD_SMI | ROCM_SMI, []),
        (AMD_SMI | ROCM_SMI, ["amd-smi topology --json", "amd-smi xgmi"]),
        (ROCM_SMI, ["rocm-smi --showbus", "rocm-smi --showtopo"]),
    ],
    ids=["for the links' present state", "no xGMI", "no KFD", "no KFD and no amd-smi"],
)
def test_a_tool_is_run_only_for_what_sysfs_lacks(files, calls):
    source = capture(files | on_bus(MI300X, [0, 1]) | {"/capture.json": '{"format": 1, "complete": true}'}, Live)
    for number in (0, 1):
        source._tree.add_link(f"/sys/bus/pci/devices/{address(number)}/driver", "/sys/bus/pci/drivers/amdgpu")
    pci = collect(source).pci
    source.answered.clear()
    assert len(read_amd(source, pci).view.gpus) == 2
    assert source.answered == calls
