"""The exception for bad usage or input, which is shown without a traceback."""


class InputError(ValueError):
    """Bad usage or unreadable input. The command line prints it with no traceback and exits 2."""

    def __init__(self, message: str, *, fix: str | None = None) -> None:
        super().__init__(message)
        self.fix = fix
