"""Writes a capture as a tar file."""

import io
import tarfile
from typing import Literal

from hostcheck.collectors.sources.manifest import PATH, Manifest
from hostcheck.collectors.sources.trees import MemoryTree


def pack(tree: MemoryTree, manifest: Manifest, name: str) -> bytes:
    """Return the tar file's bytes, compressed as the suffix of `name` says. The default is gzip."""
    mode: Literal["w", "w:xz", "w:gz"] = "w" if name.endswith(".tar") else "w:xz" if name.endswith("xz") else "w:gz"
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as archive:
        for path, content in sorted({**tree.files, PATH: manifest.to_bytes()}.items()):
            member = tarfile.TarInfo(path[1:])
            member.size = len(content or b"")
            archive.addfile(member, io.BytesIO(content or b""))
        for path, target in sorted(tree.links.items()):
            member = tarfile.TarInfo(path[1:])
            member.type, member.linkname = tarfile.SYMTYPE, target
            archive.addfile(member)
    return packed.getvalue()
