"""The one error that is the user's to fix."""


class InputError(Exception):
    """Bad usage or input. The message names the cause, and the program exits with status 3."""
