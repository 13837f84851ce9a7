"""The error that a user can put right."""


class InputError(ValueError):
    """Bad data, settings or files. The message is one line that names the cause and the remedy."""
