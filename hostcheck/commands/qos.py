from hostcheck.commands import options
from hostcheck.commands.ending import Finished, exit_status
from hostcheck.commands.options import TextOrJson
from hostcheck.commands.target import Target
from hostcheck.files import deliver
from hostcheck.outputs.commands.qos import as_json, as_text
from hostcheck.outputs.terminal import screen_for


def qos(
    capture: options.FromOption = None,
    form: options.FormatOption = TextOrJson.text,
    output: options.OutputOption = None,
    config: options.ConfigOption = None,
    host_root: options.HostRootOption = None,
    env: options.EnvOption = None,
    lldp: options.LldpOption = None,
) -> None:
    """Show the RoCE priority, PFC and ECN of each NIC and its switch port.

    \b
    Example:
      hostcheck qos --lldp 35
    """
    options.check_lldp(lldp, capture)
    report = Target(capture, config, host_root).look("qos", options.parse_variables(env), lldp=lldp)
    deliver(as_json(report) if form is TextOrJson.json else as_text(report, screen_for(output)), output)
    raise Finished(exit_status(report.outcome))
