"""Why a call failed."""


class Error(Exception):
    """A failure that waiting did not mend, or could not."""


class RefusedError(Error):
    """The gateway said no. `code` is stable, such as `conflicting_duplicate`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"

    @property
    def is_temporary(self) -> bool:
        """Whether the same call may succeed later."""
        return self.code in {"stream_full", "storage_failed", "busy"}


class UnavailableError(Error):
    """No gateway answered in time. What was sent may be stored, and is safe to send again."""
