"""How a command ends."""

BAD_INPUT = 3


class Finished(Exception):
    """Raised by a command to end with this exit status."""

    def __init__(self, status: int) -> None:
        self.status = status
