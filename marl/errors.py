"""The errors that reach users as a message instead of a traceback."""


class MarlError(ValueError):
    """Bad input. The message is one line that names the cause; the command exits with 2."""


class RunError(RuntimeError):
    """A run could not go on. What it had saved is intact; the command exits with 1."""
