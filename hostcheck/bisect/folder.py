"""The folder of a search: the log of each run, the saved search, and the summary."""

import json
import os
import tempfile
import time
from typing import Any, NamedTuple

from hostcheck.bisect.options import JobChange
from hostcheck.bisect.plan import Clues
from hostcheck.bisect.request import SearchRequest
from hostcheck.bisect.search import Outcome, Purpose
from hostcheck.collectors.errors import InputError
from hostcheck.files import deliver

FORMAT = 1
_SEARCH_FILE = "search.json"


class Trial(NamedTuple):
    """One finished run of the job."""

    number: int
    purpose: Purpose
    title: str  # the change in words
    change: JobChange
    outcome: Outcome
    status: int | None  # the exit status; None after a timeout
    seconds: float
    score: float | None
    log: str  # the file's name within the folder
    warning: str = ""  # why the change may not have reached the job


class SearchFolder:
    """Holds what is needed to resume a search. The logs may hold secrets, so only their owner can read them."""

    def __init__(self, path: str, request: SearchRequest) -> None:
        self.path = os.path.abspath(path)
        self.request = request
        self.trials: list[Trial] = []
        self.clues: Clues | None = None

    @classmethod
    def create(cls, path: str | None, request: SearchRequest) -> "SearchFolder":
        """Make the folder of a new search, by default in the current directory."""
        try:
            if path is None:
                path = tempfile.mkdtemp(prefix=time.strftime("hostcheck-bisect-%Y%m%d-%H%M-"), dir=".")
            os.makedirs(path, 0o700, exist_ok=True)
            if os.listdir(path):
                raise InputError(f"{path} is not empty. Name a new folder, or continue a search with --resume")
        except OSError as error:
            raise InputError(
                f"cannot make a folder for the logs: {error.strerror}. Name another folder with --logs"
            ) from None
        folder = cls(path, request)
        folder.save()
        return folder

    @classmethod
    def open(cls, path: str) -> "SearchFolder":
        """Read a saved search."""
        file = os.path.join(path, _SEARCH_FILE)
        try:
            with open(file, "rb") as stream:
                if os.fstat(stream.fileno()).st_uid != os.geteuid():
                    raise InputError(f"{file} belongs to another user, and resuming would run the command in it")
                fields = json.load(stream)
            if fields["format"] > FORMAT:
                raise InputError(f"{file} was written by a newer hostcheck")
            folder = cls(path, SearchRequest(**fields["request"]))
            folder.clues = Clues(**fields["clues"]) if fields["clues"] else None
            for trial in fields["trials"]:
                folder.trials.append(Trial(**trial | {"change": JobChange(**trial["change"])}))
        except OSError as error:
            raise InputError(f"cannot resume from {file}: {error.strerror}") from None
        except (ValueError, KeyError, TypeError):
            raise InputError(f"cannot resume from {file}: the file is damaged") from None
        return folder

    def file(self, name: str) -> str:
        """Return the path of a file in the folder."""
        return os.path.join(self.path, name)

    def save(self) -> None:
        """Write the search as it stands."""
        fields: dict[str, Any] = {
            "format": FORMAT,
            "request": self.request._asdict(),
            "clues": self.clues and self.clues._asdict(),
            "trials": [trial._asdict() | {"change": trial.change._asdict()} for trial in self.trials],
        }
        deliver(json.dumps(fields, indent=1), self.file(_SEARCH_FILE), 0o600)
