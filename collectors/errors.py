"""Defines the errors that the user has to fix."""


class InputError(Exception):
    """Bad usage or input. The message names the cause, and the program exits with status 3."""


class IsAReport(InputError):
    """A JSON report was given in place of a capture. The error holds its content, since a pipe is read only once."""

    def __init__(self, name: str, content: bytes) -> None:
        super().__init__(f"{name} is a report, which only `run --from`, `fix --from` and `compare` read")
        self.name, self.content = name, content
