"""Waiting out a gateway that is away, and a log that is full."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from ._errors import RefusedError, UnavailableError

log = logging.getLogger("bsfg")

T = TypeVar("T")

_PAUSE_SECONDS_MIN, _PAUSE_SECONDS_MAX = 0.05, 1.0


class Retry:
    """The failures of one call."""

    def __init__(self, patience: float | None) -> None:
        self._patience = patience
        self._told: set[str] = set()
        self.hurry()

    def hurry(self) -> None:
        """Notes progress, though the trouble may not be over."""
        self._since: float | None = None
        self._pause = _PAUSE_SECONDS_MIN

    def wait(self, error: RefusedError | UnavailableError) -> None:
        """Pauses before the next attempt, or raises the error if there is to be none."""
        is_first, now = self._since is None, time.monotonic()
        self._since = self._since or now
        is_refusal = isinstance(error, RefusedError)
        # A connection that has been idle is often found closed, which is no news.
        if is_first and not is_refusal:
            return
        is_lasting = isinstance(error, RefusedError) and not error.is_temporary
        if is_lasting or (self._patience is not None and now - self._since >= self._patience):
            raise error
        kind = error.code if isinstance(error, RefusedError) else str(error)
        if kind not in self._told:
            self._told.add(kind)
            log.warning("%r; retrying", str(error))
        time.sleep(self._pause)
        self._pause = min(2 * self._pause, _PAUSE_SECONDS_MAX)

    def run(self, attempt: Callable[[], T]) -> T:
        while True:
            try:
                return attempt()
            except (RefusedError, UnavailableError) as error:
                self.wait(error)
