import pytest

from tests.checking import check
from tests.golden import assert_messages
from tests.rules.results import severity
from tests.transfer_hosts import DEEPEP, IBGDA, TWO_HOSTS, serving

RULE = "gpu-initiated-rdma-unavailable"


def experts(maps=DEEPEP, env=TWO_HOSTS, option="", has_gdrcopy=False):
    server = serving(maps, env)
    server.files["/proc/driver/nvidia/params"] = f'RegistryDwords: "{option}"\nRegistryDwordsPerDevice: ""\n'
    if has_gdrcopy:
        server.files["/dev/gdrdrv"] = ""
    return check(server)


def test_messages():
    assert_messages(RULE, no_option=experts(), only_gdrcopy=experts(has_gdrcopy=True))


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ({"maps": [*DEEPEP, IBGDA], "has_gdrcopy": True}, None),
        ({"maps": DEEPEP[:2]}, None),
        ({"maps": DEEPEP[1:]}, None),
        ({"maps": DEEPEP[1:], "env": TWO_HOSTS | {"NVSHMEM_IB_ENABLE_IBGDA": "true"}}, "critical"),
        ({"env": TWO_HOSTS | {"WORLD_SIZE": 1}}, "info"),
        ({"env": TWO_HOSTS | {"NVSHMEM_IBGDA_NIC_HANDLER": "gpu"}, "has_gdrcopy": True}, "critical"),
        ({"env": TWO_HOSTS | {"NVSHMEM_HCA_LIST": "mlx5_9:1"}, "option": "PeerMappingOverride=1;"}, "critical"),
        ({"env": TWO_HOSTS | {"NVSHMEM_HCA_PREFIX": "ibp"}, "option": "PeerMappingOverride=1;"}, "warning"),
    ],
)
def test_who_needs_it_and_what_hinders_it(job, expected):
    assert severity(experts(**job), RULE) == expected


def test_a_transport_that_is_not_loaded_for_no_visible_reason_is_no_pass():
    assert experts(option="PeerMappingOverride=1;").results[RULE] == "skipped"
