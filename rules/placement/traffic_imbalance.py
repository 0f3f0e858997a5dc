from collections.abc import Iterator, Mapping, Sequence

from hostcheck.collectors.fact import Unseen, require
from hostcheck.collectors.names import fold
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, info, warning
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.fabric.counter_growth import CounterGrowth
from hostcheck.rules.views.fabric.rails import Rail, Rails
from hostcheck.rules.views.job.jobs import LocalJob
from hostcheck.rules.views.nccl.setups import setups_of
from hostcheck.rules.views.topology.devices import Devices, Nic
from hostcheck.rules.views.topology.gpu_links import GpuLinks
from hostcheck.rules.views.topology.placement import Placement
from hostcheck.rules.views.traffic.routes import BUSY_SHARE, IDLE_SHARE, WAYS, Traffic, grown_bytes

_STEERING = ("NCCL_IB_HCA", "NCCL_MAX_NCHANNELS", "NCCL_MAX_NRINGS", "NCCL_MAX_CTAS", "NCCL_TOPO_FILE")


@rule("gpu-nic-traffic-imbalance", scope="job", explained_by=["rdma-port-down", "nccl-hca-selection"])
def idle_rails(job: LocalJob, traffic: Traffic, views: Views) -> Iterator[Finding | Unchecked]:
    """Some rails of a job's GPUs are idle while another is busy.

    The job gets only part of its bandwidth. A rail is idle if it carries less than 5% as much as the job's busiest
    rail. That rail must run above 10% of its line rate. It must also belong to this job alone, because a rail's
    counters include all jobs. The timer and `serve` wait for two intervals, because a checkpoint may go through one
    rank.

    Spare rails, rails of unused GPUs, and jobs that are entirely idle are not flagged. Without NVLink or xGMI between
    all of the job's GPUs, NCCL may need fewer NICs, so this is a note.
    """
    own = traffic.by_id[job.id]
    if not own.rails.value or (own.route.known and own.route.value.transport != "rdma"):
        raise NotApplicable
    growth = views[CounterGrowth]
    if own.age < growth.seconds:
        raise Unseen(str(job), "it started after the earlier reading")
    if not (alone := [rail for rail in own.rails.value if not traffic.is_shared(rail)]):
        raise Unseen(str(job), "other jobs use its rails too")
    busiest = max(alone, key=lambda rail: _gbps(rail, growth))
    most = _gbps(busiest, growth)
    if most <= BUSY_SHARE * busiest.gbps.value:
        return
    rates = _rates_near(job, views, growth)
    if not (idle := _wasted(job, views[Placement], rates, IDLE_SHARE * most)):
        return
    held = {rail.nic.name for rail in own.rails.value}
    if own.shares_with_a_stranger(busiest) and held.issuperset(nic.name for nic in idle):
        raise Unseen(str(job), "another program uses its busiest rail too")
    names = fold(nic.name for nic in idle)
    evidence = [
        f"in the last {growth.seconds:.0f} s, {busiest} carried {most:.0f} Gb/s, "
        f"and {names} at most {max(rates[nic.name] for nic in idle):.1f}",
        f"the job uses {fold(map(str, job.gpus))}, and has opened {fold(held)}",
        *_steering(job, views[Devices]),
    ]
    if len(job.gpus) > 1 and not views[GpuLinks].joins(job.gpus):
        yield info(
            job,
            f"{names} stayed idle while {busiest} was busy. Without {views[GpuLinks].kind} between all of its GPUs, "
            "NCCL may need only some of the NICs",
            evidence=evidence,
            fix="Nothing to do, unless a setting excludes these NICs. "
            "Here, PCIe between the GPUs limits a ring's speed.",
            affects=idle,
        )
        return
    finding = warning(
        job,
        f"{names}, next to its GPUs, stayed idle while {busiest} was busy, so the job loses bandwidth",
        evidence=evidence,
        fix="Let the job use the NIC next to each GPU. "
        "Look for an NCCL_IB_HCA that omits NICs, a limit on NCCL's channels, a "
        "wrong topology file, or a container that was given only some of the NICs. "
        "If another host has lost a rail, that rail is idle here too. To check this host:",
        commands=[f"hostcheck nccl --pid {job.ranks[0].pid}"],
        affects=idle,
    )
    yield finding._replace(confirm_after=growth.seconds)


def _gbps(rail: Rail, growth: CounterGrowth) -> float:
    """Return the rail's traffic in its busier direction."""
    return max(grown_bytes(growth, rail, way).value for way in WAYS) * 8e-9 / growth.seconds


def _rates_near(job: LocalJob, views: Views, growth: CounterGrowth) -> dict[str, float]:
    """Return the Gb/s of each NIC next to the job's GPUs, by name. A NIC that is down has its own finding."""
    if not job.gpus:
        raise Unseen(str(job), "which GPUs it uses is not known")
    placed = [each for each in views[Placement].gpus if each.gpu in job.gpus]
    require(*(each.path for each in placed))
    near = {nic.name for each in placed for nic in each.near}
    rates: dict[str, float] = {}
    for rail in views[Rails].all:
        if rail.nic.name in near and rail.port.state.value == "ACTIVE":
            rates[rail.nic.name] = rates.get(rail.nic.name, 0) + _gbps(rail, growth)
    return rates


def _wasted(job: LocalJob, placement: Placement, rates: Mapping[str, float], idle_below: float) -> list[Nic]:
    """Return the idle NICs of each group that has fewer busy NICs than the job has GPUs in it."""
    wasted: dict[str, Nic] = {}
    for group in placement.groups().values():
        nics = [nic for nic in group[0].near if nic.name in rates]
        idle = [nic for nic in nics if rates[nic.name] < idle_below]
        if len(nics) - len(idle) < sum(each.gpu in job.gpus for each in group):
            wasted |= {nic.name: nic for nic in idle}
    return list(wasted.values())


def _steering(job: LocalJob, devices: Devices) -> Sequence[object]:
    """Return the job's settings that affect which NICs it uses."""
    settings = setups_of(job, devices)[0].environment.settings
    return [settings.value.values[name] for name in _STEERING if settings.known and name in settings.value.values]
