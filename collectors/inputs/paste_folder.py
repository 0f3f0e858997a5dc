"""Reads the texts in a folder, or in a tar file that is no capture."""

import io

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.inputs.paste import MAX_BUG_REPORT_BYTES, TooLarge, read_paste
from hostcheck.collectors.inputs.paste_capture import Paste
from hostcheck.collectors.sources.streams import UnreadFormat, decompressed, is_tar
from hostcheck.collectors.sources.trees import Tree

MAX_TEXTS = 200
MAX_FOLDER_BYTES = 256 << 20  # of the outputs found in them


def read_folder(tree: Tree, name: str) -> list[Paste]:
    """Read the texts in a folder. Subfolders are skipped, since each may be another host's. Raises InputError."""
    files = sorted(entry for entry in tree.entries("") if not entry.startswith((".", "__MACOSX")))
    no_capture = f"{name} is not a capture: it has no sys/, proc/, commands/ or capture.json"
    if len(files) > MAX_TEXTS:
        raise InputError(f"{no_capture}, and is over the limit of {MAX_TEXTS} texts")
    pastes, size = [], 0
    for file in files:
        pastes.append(_read_file(tree, file, f"{name.rstrip('/')}/{file}"))
        size += sum(len(line) for run in pastes[-1].runs for line in run.lines)
        if size > MAX_FOLDER_BYTES:
            raise InputError(f"{name} is over the limit of {MAX_FOLDER_BYTES >> 20} MiB of tools' output")
    if not any(paste.runs for paste in pastes):
        example = f". {pastes[0].name} {pastes[0].refusal}" if pastes else ""
        raise InputError(f"{no_capture}, and no text that --from reads{example}")
    return pastes


def _read_file(tree: Tree, file: str, name: str) -> Paste:
    if tree.readlink(f"/{file}") is not None:
        return Paste(name, refusal="is a link, which may lead out of the folder. Give it with a --from of its own")
    try:
        head, content = decompressed(io.BytesIO(tree.read(f"/{file}", MAX_BUG_REPORT_BYTES)), name)
        return Paste(name, refusal="is an archive. Give it alone") if is_tar(head) else read_paste(content, name)
    except OSError as error:
        return Paste(name, refusal=f"cannot be read: {error.strerror}")
    except (TooLarge, UnreadFormat) as error:
        return Paste(name, refusal=str(error).removeprefix(f"{name} "))
