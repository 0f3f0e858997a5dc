"""A pod's GIDs, on a real kernel, which lists every namespace's in one table."""

from tests.job_hosts import POD_UID
from tests.lab.guest import RAIL0, RAIL1, findings

RULE = "roce-gid-invalid"
GROUP = f"/sys/fs/cgroup/kubepods/pod{POD_UID}"
POD = f"""ip netns add pod; mkdir -p {GROUP} /var/log/pods/ml_bert-0_{POD_UID}
ip link add net1 link {RAIL0.netdev} netns pod type macvlan; ip -n pod link set net1 up"""
NO_POD = f"ip netns delete pod; rmdir {GROUP} /sys/fs/cgroup/kubepods; rm -r /var/log/pods"


def test_a_pod_has_only_the_gids_of_its_own_interfaces(guest):
    def without_gid(report):
        found = [each for each in findings(report, RULE) if "pod:ml/bert-0" in each["subjects"]]
        return {(name, each["severity"]) for each in found for name in each["subjects"] if name.startswith("rxe")}

    guest.add_gpu()
    guest.configure('[nics]\nfabric = ["rxe*"]\n')
    guest.stage(POD, NO_POD)
    pid = guest.start_rank(prefix="ip netns exec pod")
    guest.run(f"echo {pid} >{GROUP}/cgroup.procs")
    assert without_gid(guest.report("nccl --pod ml/bert-0")) == {(RAIL0.name, "critical"), (RAIL1.name, "critical")}

    guest.run("ip -n pod address add 192.0.2.77/24 dev net1")
    guest.wait_for(f"cat /sys/class/infiniband/{RAIL0.name}/ports/1/gids/? | grep -q c000:024d")
    assert without_gid(guest.report()) == {(RAIL1.name, "warning")}
    guest.stage("hostcheck snapshot --host-root / /run/pod.tar", "rm /run/pod.tar")
    assert without_gid(guest.report("run --from /run/pod.tar")) == {(RAIL1.name, "warning")}
