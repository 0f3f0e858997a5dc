"""Runs a scheduler's own command on this machine."""

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.sources.programs import ProgramRunner


def output_of(*argv: str, seconds: float = 20) -> str:
    """Return what a command printed. Raises InputError with its own message if it fails."""
    try:
        output = ProgramRunner(seconds, None).run(argv, argv[0])
    except OSError as error:
        reason = "it is not installed" if isinstance(error, FileNotFoundError) else error.strerror
        raise InputError(f"cannot run {argv[0]}: {reason}") from None
    if output.status != 0:
        lines = output.error.strip().splitlines()
        raise InputError(f"{argv[0]} failed: {lines[-1][:300] if lines else f'exit status {output.status}'}")
    return output.text
