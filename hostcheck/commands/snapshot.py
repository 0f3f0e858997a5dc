import os
from typing import Annotated

import typer

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.host import collect
from hostcheck.collectors.machine.numa import read_cores
from hostcheck.collectors.sources.manifest import Manifest
from hostcheck.collectors.sources.packing import pack
from hostcheck.collectors.sources.recorder import Recorder
from hostcheck.commands import options
from hostcheck.commands.target import Target
from hostcheck.files import deliver
from hostcheck.masking import masked
from hostcheck.outputs.terminal import complain
from hostcheck.state.encoding import encode
from hostcheck.state.episodes import encode_episode
from hostcheck.state.moment import moment_of


def snapshot(
    file: Annotated[
        str, typer.Argument(help="Write this archive: .tar.gz, .tar.xz or .tar, or - for standard output.")
    ],
    capture: options.FromOption = None,
    config: options.ConfigOption = None,
    host_root: options.HostRootOption = None,
    pid: Annotated[int | None, typer.Option(min=1, help="Also record this process, for `nccl --pid`.")] = None,
    mask: Annotated[
        bool,
        typer.Option("--mask", help="Hide names, addresses and serial numbers, so that you can share the snapshot."),
    ] = False,
    mask_key: Annotated[
        str | None,
        typer.Option(
            metavar="SECRET",
            help="Mask with this secret. Hosts that use the same secret mask the same name in the same way.",
        ),
    ] = None,
) -> None:
    """Save this host's state, to check it elsewhere with --from.

    \b
    Example:
      hostcheck snapshot --mask gpu-01.tar.gz
    """
    if mask_key == "":
        raise InputError("--mask-key is empty, so anyone could undo the masking")
    target = Target(capture, config, host_root)
    target.allow("all")
    recorder = Recorder(target.source)
    host = collect(recorder, pid=pid)
    recorder.start(lambda: read_cores(recorder, host.numa.assuming({}).values()))()
    history = [encode_episode(episode) for episode in target.episodes(moment_of(host.clock))]
    manifest = Manifest(
        hostname=host.system.hostname.or_none() if target.source.live else target.source.hostname().or_none(),
        listings=recorder.listings,
        misses=recorder.misses,
        kept=recorder.kept,
        config=[list(each) for each in target.config.files],
        state=encode(target.state()) | {"history": history},
    )
    tree = recorder.tree()
    if mask or mask_key:
        tree, manifest = masked(tree, manifest, os.urandom(32) if mask_key is None else os.fsencode(mask_key), complain)
    deliver(archive := pack(tree, manifest, file), file, mode=0o600)
    if file != "-":
        complain(f"wrote {file} ({len(archive) / 1024:.0f} KiB). Read it with: hostcheck run --from {file}")
