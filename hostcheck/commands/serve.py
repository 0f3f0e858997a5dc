import contextlib
import threading
from typing import Annotated

import typer

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.nic.lldp_listener import Listener
from hostcheck.commands import options
from hostcheck.commands.target import Target
from hostcheck.config import load_config
from hostcheck.daemon.agent import Agent
from hostcheck.daemon.events import DeviceWatch, Watch, XidWatch
from hostcheck.daemon.loop import run_cycles, until_stopped
from hostcheck.daemon.server import Server
from hostcheck.daemon.shared_state import SharedState
from hostcheck.outputs.terminal import complain

_FIRST_CYCLE_PATIENCE = 2.0  # seconds that the first requests wait for a result


def serve(
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Listen for HTTP requests on this address.")
    ] = "127.0.0.1:9817",
    interval: Annotated[float, typer.Option(metavar="SECONDS", help="Wait this long between checks.")] = 15,
    report: Annotated[bool, typer.Option(help="Serve /report, which names jobs and their settings.")] = True,
    capture: options.FromOption = None,
    config: options.ConfigOption = None,
    host_root: options.HostRootOption = None,
    kubernetes_node: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="In a pod, set the condition of this Kubernetes Node and post events."),
    ] = None,
) -> None:
    """Check this host continually, and serve Prometheus metrics.

    The HTTP paths are /metrics, /healthz and /report.

    \b
    Example:
      hostcheck serve --listen 0.0.0.0:9817
    """
    if not 0.001 <= interval <= 3600:
        raise InputError(f"--interval takes 0.001 to 3600 seconds, not {interval:g}")
    target = Target(capture, config, host_root)
    target.allow("unattended")
    state = SharedState(target.store, target.state())
    with Server(listen) as server, contextlib.ExitStack() as stack, until_stopped() as signals:
        watches = _watches() if target.source.live else []
        is_told_of_xids = any(isinstance(watch, XidWatch) for watch in watches)
        agent = Agent(target.source, target.config, state, interval, is_told_of_xids, host_root=target.host_root)
        agent.switches = Listener(target.answer_cache, complain) if target.answer_cache else None
        if kubernetes_node is not None:
            from hostcheck.kubernetes.reporter import reporter_for_own_pod

            reporter = reporter_for_own_pod(kubernetes_node, agent.latest.lapse)
            agent.listeners.append(reporter.take)
            stack.enter_context(reporter.running())
        routes = {"/metrics": agent.latest.metrics, "/healthz": agent.latest.health}
        server.routes = routes | {"/report": agent.latest.report} if report else routes

        def answer() -> None:
            agent.has_cycled.wait(_FIRST_CYCLE_PATIENCE)
            server.serve_forever(poll_interval=3600)  # It ends with the process, so it need not wake to ask.

        threading.Thread(target=answer, daemon=True).start()
        complain(f"serving {server.url}/metrics")
        run_cycles(agent, interval, signals, watches, lambda: _reload(agent, target, config))
    state.save()


def _watches() -> list[Watch]:
    watches: list[Watch] = []
    for kind, what in ((DeviceWatch, "device events"), (XidWatch, "the kernel log")):
        try:
            watches.append(kind())
        except OSError as error:
            complain(f"cannot follow {what}: {error.strerror or error}")
    return watches


def _reload(agent: Agent, target: Target, path: str | None) -> None:
    try:
        agent.source.renew()
        config = target.read_config(path) if agent.source.live else load_config(path, agent.source)
        if agent.source.live and config.deadline != agent.config.deadline:
            renewed = Target(None, path, target.host_root)
            renewed.allow("unattended")
            agent.source = renewed.source
    except InputError as error:
        agent.latest.is_config_good = False
        complain(f"the old config stays in force: {error}")
    else:
        agent.config, agent.latest.is_config_good = config, True
        complain("reloaded the config")
