import pytest

from tests.checking import check, check_job_view
from tests.rules.servers import with_nccl


@pytest.mark.parametrize(("index", "kind"), [(1, "link-local"), (2, "RoCE v1"), (5, "empty"), (200, "empty")])
def test_a_pinned_gid_must_be_routable_roce_v2(server, index, kind):
    assert check(server, env={"NCCL_IB_GID_INDEX": str(index)}).finding("roce-gid-invalid").what.endswith(kind)


def test_an_old_nccl_needs_its_gid_pinned(server):
    with_nccl(server, "2.18.1")
    assert not check(server).alarms
    assert "NCCL_IB_GID_INDEX=3" in check_job_view(server).finding("roce-gid-invalid").fix
