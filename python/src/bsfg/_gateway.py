"""A zone's gateway, as a connection that outlasts its restarts."""

import inspect
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Literal

from . import _artifacts
from ._connection import Connection, Place
from ._consumer import Lease, Worker, log_gap
from ._errors import RefusedError
from ._facts import Appended, Fact, Gap, Message, answer, encode, with_file
from ._json import dumps
from ._retry import Retry

File = str | os.PathLike[str]
Texts = str | Sequence[str]

# Far enough below the gateway's limits that the largest fact still fits.
_BATCH_FACTS, _BATCH_BYTES, _FACT_BYTES_MAX = 5000, 1 << 20, 2 << 20


def _listed(texts: Texts) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)


class Gateway:
    """One stream of a zone. Threads may share it.

    Give the zone's folder, or else the `remote` addresses of a gateway and its standbys, with the
    `credentials` that `bsfg client add` issued. With neither, the variables `BSFG_REMOTE`,
    `BSFG_CREDENTIALS` and `BSFG_DIR` apply, as for the command.

    A call rides out restarts, moves to a standby and waits for room in a full log. It gives up
    after `patience` seconds, if that is set.
    """

    def __init__(
        self,
        folder: File | None = None,
        *,
        remote: Texts = (),
        credentials: File | None = None,
        stream: str = "operational",
        patience: float | None = None,
    ) -> None:
        if folder is None and not remote:
            remote = [it for it in os.environ.get("BSFG_REMOTE", "").split(",") if it]
        for address in _listed(remote):
            if not address.rpartition(":")[2].isdigit():
                raise ValueError(f"{address!r} is not HOST:PORT")
        credentials = credentials or os.environ.get("BSFG_CREDENTIALS")
        self._place = Place(
            Path(folder or os.environ.get("BSFG_DIR", ".")).absolute(),
            _listed(remote),
            Path(credentials).absolute() if credentials else None,
        )
        self._stream = stream
        self._patience = patience
        self._local = threading.local()

    def append(self, fact: Mapping[str, Any], *, attach: File | Iterable[File] = ()) -> Appended:
        """Stores a fact and the files to `attach` to it, and returns once they are durable."""
        for path in [attach] if isinstance(attach, str | os.PathLike) else attach:
            fact = with_file(fact, Path(path), self.put(path))
        return self.append_all([fact])[0]

    def append_all(self, facts: Iterable[Mapping[str, Any]]) -> list[Appended]:
        """Stores facts in order, in batches.

        The first that is refused for good raises its error, with its id. Later facts of its batch
        may be stored, and all are safe to send again.
        """
        results: list[Appended] = []
        batch: list[tuple[object, bytes]] = []
        size = 0
        for fact in facts:
            try:
                encoded = encode(fact)
                if len(encoded) > _FACT_BYTES_MAX:
                    raise RefusedError("too_large", "it exceeds the limit of a fact")
            except RefusedError as refusal:
                self._store(batch)
                why = f"{fact.get('message_id')!r}: {refusal.message}"
                raise RefusedError(refusal.code, why) from None
            batch.append((fact.get("message_id"), encoded))
            size += len(encoded)
            if len(batch) == _BATCH_FACTS or size >= _BATCH_BYTES:
                results += self._store(batch)
                batch, size = [], 0
        return results + self._store(batch)

    def answer(self, fact: Fact, by: str, predicate: str, object: Any) -> bool:
        """Appends `bsfg.answer(...)`.

        False means that `by` has already said something else of this fact, as it may have before a
        crash, and that the earlier answer stands.
        """
        try:
            self.append(answer(fact, by, predicate, object))
        except RefusedError as refusal:
            if refusal.code != "conflicting_duplicate":
                raise
            return False
        return True

    def put(self, file: File | BinaryIO) -> str:
        """Stores a file, and gives the digest for a fact's `artifacts`."""
        if isinstance(file, str | os.PathLike):
            with open(file, "rb") as opened:
                return self.put(opened)
        return _artifacts.put(self._connection(), Retry(self._patience), file)

    def get(self, digest: str, file: File | BinaryIO) -> None:
        """Writes an artifact, and returns once all of it has matched its digest."""
        connection, retry = self._connection(), Retry(self._patience)
        if isinstance(file, str | os.PathLike):
            _artifacts.get_file(connection, retry, digest, Path(file))
        else:
            _artifacts.get(connection, retry, digest, file)

    def consume(
        self,
        name: str,
        handler: Callable[[Fact], object],
        *,
        from_zone: Texts = (),
        to_zone: Texts = (),
        subject: Texts = (),
        predicate: Texts = (),
        labels: Mapping[str, Texts] | None = None,
        start: Literal["oldest", "now"] | datetime = "oldest",
        on_gap: Callable[[Gap], object] = log_gap,
        drain: bool = False,
    ) -> None:
        """Gives `handler` each fact in order, and confirms only those for which it has returned.

        It runs for ever or, with `drain`, until no fact waits. An exception from `handler` ends
        it, and that fact comes first the next time. After a crash up to 100 facts come again, so
        `handler` must be idempotent. Of several workers under one name, all but one stand by.

        A filter stays with the consumer. `start` applies only if the consumer is new.
        """
        label = [f"{key}={it}" for key, texts in (labels or {}).items() for it in _listed(texts)]
        terms = dict(fromZone=from_zone, toZone=to_zone, subject=subject, predicate=predicate)
        wanted = {key: _listed(texts) for key, texts in {**terms, "label": label}.items() if texts}
        settings: Message = {"filter": wanted or None, "startNow": start == "now"}
        if isinstance(start, datetime):
            settings["startUnixMs"] = max(0, int(start.timestamp() * 1000))
        elif start not in ("oldest", "now"):
            raise ValueError('start is "oldest", "now" or a datetime')

        def handle(fact: Fact) -> None:
            outcome = handler(fact)
            if inspect.isawaitable(outcome) or inspect.isgenerator(outcome):
                raise TypeError("a handler must finish its work before it returns")

        lease = Lease(self._place, {"stream": self._stream, "consumerName": name}, settings)
        Worker(self._connection(), lease, self._patience).run(handle, on_gap, drain)

    def _connection(self) -> Connection:
        """Each thread has its own, and a forked process does not share its parent's."""
        if getattr(self._local, "process", None) != os.getpid():
            self._local.process, self._local.connection = os.getpid(), Connection(self._place)
        connection: Connection = self._local.connection
        return connection

    def _store(self, batch: list[tuple[object, bytes]]) -> list[Appended]:
        """What is stored is not sent again: it may be trimmed by then, and be stored twice."""
        done: dict[int, Appended] = {}
        retry, call = Retry(self._patience), partial(self._connection().call, "AppendFacts")
        while left := [index for index in range(len(batch)) if index not in done]:
            facts = b",".join(batch[index][1] for index in left)
            request = b'{"stream":%b,"facts":[%b]}' % (dumps(self._stream).encode(), facts)
            trouble = None
            for index, result in zip(
                left, retry.run(partial(call, request))["results"], strict=True
            ):
                if refusal := result.get("refusal"):
                    error = RefusedError(
                        refusal["code"], f"{batch[index][0]!r}: {refusal['message']}"
                    )
                    if not error.is_temporary:
                        raise error
                    trouble = trouble or error
                else:
                    done[index] = Appended(int(result["offset"]), result.get("duplicate", False))
                    retry.hurry()
            if trouble:
                retry.wait(trouble)
        return [done[index] for index in range(len(batch))]
