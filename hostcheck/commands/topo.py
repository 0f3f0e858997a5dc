from hostcheck.commands import options
from hostcheck.commands.options import TextOrJson
from hostcheck.commands.target import Target
from hostcheck.files import deliver
from hostcheck.outputs.commands.topo import as_json, as_text
from hostcheck.outputs.terminal import screen_for


def topo(
    capture: options.FromOption = None,
    form: options.FormatOption = TextOrJson.text,
    output: options.OutputOption = None,
    config: options.ConfigOption = None,
    host_root: options.HostRootOption = None,
) -> None:
    """Draw the PCIe tree and the distances between GPUs and NICs.

    Faults are marked in the tree.

    \b
    Example:
      hostcheck topo
    """
    report = Target(capture, config, host_root).look("run")
    deliver(as_json(report) if form is TextOrJson.json else as_text(report, screen_for(output)), output)
