"""The GPUs that a rank sees, and the one that it uses."""

from collections.abc import Mapping, Sequence

from hostcheck.collectors.job.launch import first_number
from hostcheck.collectors.job.process import LOCAL_RANK_VARIABLES
from hostcheck.collectors.job.ranks import RankProcess
from hostcheck.rules.views.topology.devices import Gpu


def visible_gpus(gpus: Sequence[Gpu], variables: Mapping[str, str]) -> list[Gpu]:
    """The GPUs that a process with these variables sees, in its own order. A partitioned GPU may recur."""
    order = [(number, gpu) for gpu in gpus for number in (gpu.details and gpu.details.runtime_numbers) or (gpu.number,)]
    seen = [gpu for _, gpu in sorted(order, key=lambda pair: pair[0])]
    lists = [variables.get("CUDA_VISIBLE_DEVICES")]
    if any(gpu.is_amd for gpu in gpus):
        lists = [variables.get("ROCR_VISIBLE_DEVICES"), variables.get("HIP_VISIBLE_DEVICES", lists[0])]
    for text in lists:
        if text is None:
            continue
        chosen = []
        for entry in map(str.strip, text.split(",")):
            by_uuid = (gpu for gpu in seen if entry and gpu.details and (gpu.details.uuid or "").startswith(entry))
            is_index = entry[:9].isdecimal() and int(entry[:9]) < len(seen)
            if not (gpu := seen[int(entry[:9])] if is_index else next(by_uuid, None)):
                break  # as the runtime stops at the first entry that it cannot resolve
            chosen.append(gpu)
        seen = chosen
    return seen


def gpus_of(ranks: Sequence[RankProcess], gpus: Sequence[Gpu]) -> dict[int, Gpu]:
    """Return each rank's GPU by pid, where known: from its open devices, or else from its local rank."""
    found = {rank.pid: gpu for rank in ranks if (gpu := _gpu_of(rank, gpus))}
    # Ranks that one task has spawned all carry that task's number.
    is_in_doubt = len(found) > 1 and len({gpu.number for gpu in found.values()}) == 1
    sure = {rank.pid for rank in ranks if not is_in_doubt or len(opened_gpus(rank, gpus)) <= 1}
    return {pid: gpu for pid, gpu in found.items() if pid in sure}


def opened_gpus(rank: RankProcess, gpus: Sequence[Gpu]) -> list[Gpu]:
    return [gpu for gpu in gpus if gpu.details and not set(gpu.details.device_nodes).isdisjoint(rank.activity.devices)]


def _gpu_of(rank: RankProcess, gpus: Sequence[Gpu]) -> Gpu | None:
    if len(opened := opened_gpus(rank, gpus)) == 1:
        return opened[0]
    variables = rank.process.variables.assuming({})
    # A cgroup that hides some GPUs renumbers the rest.
    is_confined = 0 < len(opened) < len(gpus)
    visible = opened if is_confined else visible_gpus(gpus, variables)
    local = 0 if len(visible) == 1 else first_number(variables, LOCAL_RANK_VARIABLES)
    return visible[local] if local is not None and local < len(visible) else None
