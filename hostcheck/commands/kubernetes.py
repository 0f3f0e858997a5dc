import typer

from hostcheck.collectors.errors import InputError
from hostcheck.files import deliver

kubernetes = typer.Typer(
    help="Run the Helm chart's cleanup.\n\n\b\nExample:\n  hostcheck kubernetes clean", no_args_is_help=True
)


@kubernetes.command()
def clean() -> None:
    """Remove the condition HostcheckNodeFault from every Node.

    The Helm chart runs this in a pod when it is uninstalled.

    \b
    Example:
      hostcheck kubernetes clean
    """
    from hostcheck.kubernetes.api import ApiError, api_of_own_pod
    from hostcheck.kubernetes.cleaning import remove_conditions

    try:
        count = remove_conditions(api_of_own_pod())
    except ApiError as error:
        raise InputError(f"cannot remove the conditions: {error}") from None
    deliver(f"Nodes that had the condition, and no longer do: {count}.\n")
