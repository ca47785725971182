"""A consumer's only worker: it holds the lease, and confirms what its handler has returned from."""

import secrets
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

from ._connection import Connection, Place
from ._errors import Error, RefusedError
from ._facts import Fact, Gap, Message, decode, decode_gap
from ._retry import Retry, log

# Short enough for a remote gateway's silence to show.
_WAIT_MS = 5000
_RENEWAL_SECONDS, _STANDBY_SECONDS = 2.0, 0.5


def log_gap(gap: Gap) -> None:
    log.warning(
        "gap: offsets %d to %d are gone (%s)", gap.first_offset, gap.last_offset, gap.reason
    )


def _has_expired(item: Fact | Gap) -> bool:
    """By this machine's clock. Such a fact is fetched again, for the gateway to judge."""
    if isinstance(item, Gap) or not {"valid_for_ms", "produced_at_unix_ms"} <= item.keys():
        return False
    return item["produced_at_unix_ms"] + item["valid_for_ms"] <= time.time() * 1000


class Lease:
    """A thread renews it over a connection of its own, and it ends when that is closed."""

    def __init__(self, place: Place, names: Message, settings: Message) -> None:
        self.names = {**names, "holder": 1 + secrets.randbits(62)}
        # What the log had lost before the consumer was added.
        self.gaps: list[Gap] = []
        self._settings = settings
        self._connection = Connection(place)
        self._lock = threading.Lock()
        self._is_standing_by = False
        # On another connection the consumer may have been lost to a restore, and is added again.
        self._settled_on = 0
        # The number of this unbroken span of holding it, and when that ends at the earliest.
        self._held = (0, 0.0)
        self._closed = threading.Event()
        threading.Thread(target=self._renew, name="bsfg-lease", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        with self._lock:
            self._connection.close()

    def term(self) -> int | None:
        """While this stays the same, no other worker has had the consumer."""
        term, until = self._held
        return term if time.monotonic() < until else None

    def claim(self) -> bool:
        """Asks once, and says whether it is held now."""
        with self._lock:
            if self._closed.is_set():
                return False
            self._connection.open()
            request, name = dict(self.names), self.names["consumerName"]
            request["standingBy"], asked_at = self._is_standing_by, time.monotonic()
            if self._settled_on != self._connection.count:
                request["settings"], request["onlyIfNew"] = self._settings, self._settled_on > 0
            reply = self._connection.call("LeaseConsumer", request)
            is_granted: bool = reply.get("granted", False)
            if is_granted == self._is_standing_by:
                news = "took over %r" if is_granted else "another worker holds %r; standing by"
                log.warning(news, name)
            if reply.get("added"):
                log.warning("added the consumer %r; the log keeps facts for it from now on", name)
            if earlier := reply.get("earlierFilter"):
                remedy = "`bsfg consumer rewind` brings back what that has passed"
                log.warning("replaced the filter of %r, %s; %s", name, earlier, remedy)
            if "gap" in reply:
                self.gaps.append(decode_gap(reply["gap"]))
            self._is_standing_by = not is_granted
            term = self.term() or self._held[0] + 1
            self._held = (term, asked_at + reply["leaseMs"] / 1000 if is_granted else 0.0)
            if is_granted:
                self._settled_on = self._connection.count
            return is_granted

    def _renew(self) -> None:
        pause = _RENEWAL_SECONDS
        while not self._closed.wait(pause):
            pause = _STANDBY_SECONDS
            # Whatever fails here, the worker's own calls will meet.
            with suppress(Error):
                if self._held[1] and self.claim():
                    pause = _RENEWAL_SECONDS


class Worker:
    def __init__(self, connection: Connection, lease: Lease, patience: float | None) -> None:
        self._connection = connection
        self._lease = lease
        self._patience = patience

    def run(
        self, handler: Callable[[Fact], object], on_gap: Callable[[Gap], object], drain: bool
    ) -> None:
        with closing(self._lease) as lease:
            while True:
                term, page = self._fetch(0 if drain else _WAIT_MS)
                while lease.gaps:
                    on_gap(lease.gaps.pop(0))
                items: list[tuple[int, Fact | Gap]] = [
                    *((int(stored["offset"]), decode(stored)) for stored in page.get("facts", [])),
                    *((int(gap["lastOffset"]), decode_gap(gap)) for gap in page.get("gaps", [])),
                ]
                if drain and not items:
                    return
                done = 0
                try:
                    for offset, item in sorted(items, key=lambda item: item[0]):
                        # A worker that was frozen has a page that another has dealt with since.
                        if lease.term() != term or (done and _has_expired(item)):
                            break
                        on_gap(item) if isinstance(item, Gap) else handler(item)
                        done = offset
                except BaseException:
                    with suppress(Error):
                        self._confirm(page, done, patience=0)
                    raise
                self._confirm(page, done, self._patience)

    def _fetch(self, wait_ms: int) -> tuple[int, Message]:
        lease, request = self._lease, {**self._lease.names, "waitMs": wait_ms}
        while True:
            while (term := lease.term()) is None:
                if not Retry(self._patience).run(lease.claim):
                    time.sleep(_STANDBY_SECONDS)
            if (page := self._call("FetchFacts", request, self._patience)) is not None:
                return term, page
            Retry(self._patience).run(lease.claim)

    def _confirm(self, page: Message, offset: int, patience: float | None) -> None:
        request = {**self._lease.names, "position": page["position"], "offset": offset}
        # A gateway forgets its leases when it restarts.
        if (
            offset
            and self._call("ConfirmReceipt", request, patience) is None
            and Retry(patience).run(self._lease.claim)
        ):
            self._call("ConfirmReceipt", request, patience)

    def _call(self, method: str, request: Message, patience: float | None) -> Message | None:
        """Gives nothing if the lease was lost or the log restored. The facts then come again."""
        try:
            return Retry(patience).run(lambda: self._connection.call(method, request))
        except RefusedError as refusal:
            if refusal.code not in {"leased", "history_mismatch"}:
                raise
            return None
