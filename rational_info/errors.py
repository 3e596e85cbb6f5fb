"""The error that a command prints in one line."""


class InputError(ValueError):
    """A fault in a file or an option that the user can mend. The message names its cause and its remedy."""
