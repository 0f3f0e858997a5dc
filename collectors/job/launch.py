"""Reads a rank's number and its job's size from the launcher's variables."""

from collections.abc import Mapping, Sequence

SIZES = (
    ("WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_SIZE", "MPI_LOCALNRANKS"),
)


def first_number(variables: Mapping[str, str], names: Sequence[str]) -> int | None:
    return next((int(value) for name in names if (value := variables.get(name, "")[:9]).isdecimal()), None)


def outgrows_host(variables: Mapping[str, str], ranks_here: int = 1) -> bool | None:
    """Return whether the job also has ranks on other hosts, or None if the launcher's variables do not tell."""
    for world_name, local_name in SIZES:
        world, local = first_number(variables, [world_name]), first_number(variables, [local_name])
        if world is not None and (local is not None or world <= ranks_here):
            return world > max(local or 0, ranks_here)
    return None
