"""A fact as the command line has it, and its form in the API."""

import hashlib
import mimetypes
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict, cast

from ._errors import RefusedError
from ._json import dumps, loads

Message = dict[str, Any]


class _Required(TypedDict):
    message_id: str
    to_zone: str
    subject: str
    predicate: str
    object: Any


class Fact(_Required, total=False):
    """The fields of a line of `bsfg append` or `bsfg fetch`."""

    from_zone: str
    correlation_id: str
    causation_id: str
    object_schema: str
    object_media_type: str
    labels: dict[str, str]
    artifacts: list[str]
    produced_at_unix_ms: int
    valid_for_ms: int
    # These are set on a fetched fact, and ignored by an append.
    appended_by: str
    offset: int
    committed_at_unix_ms: int
    redelivered: bool
    proven: bool
    late: bool


@dataclass(frozen=True)
class Appended:
    """Where a fact is, now that it is durable, and whether it was there already."""

    offset: int
    duplicate: bool


@dataclass(frozen=True)
class Gap:
    """Offsets, both included, whose facts are `trimmed`, `damaged` or `expired`."""

    first_offset: int
    last_offset: int
    reason: str


_MARKS = ("redelivered", "proven", "late")
_ENVELOPE = {
    "messageId": "message_id",
    "fromZone": "from_zone",
    "toZone": "to_zone",
    "correlationId": "correlation_id",
    "causationId": "causation_id",
    "objectSchema": "object_schema",
    "objectMediaType": "object_media_type",
    "labels": "labels",
    "artifacts": "artifacts",
    "producedAtUnixMs": "produced_at_unix_ms",
    "validForMs": "valid_for_ms",
    "appendedBy": "appended_by",
}
_FIELDS = {*Fact.__annotations__, "object_json"}


def answer(fact: Fact, by: str, predicate: str, object: Any) -> Fact:
    """What the application `by` says of a fetched fact, addressed to its origin.

    Its id follows from the fact, so the same answer after a crash is a duplicate. `accepted_by`
    and `rejected_by` get the same id, so that the first decision stands.
    """
    step = "accepted_by" if predicate == "rejected_by" else predicate
    cause = "\0".join([fact["from_zone"], fact["message_id"], step])
    outcome: Fact = {
        "message_id": f"{by}-{hashlib.sha256(cause.encode()).hexdigest()[:32]}",
        "to_zone": fact["from_zone"],
        "subject": fact["subject"],
        "predicate": predicate,
        "object": object,
        "causation_id": fact["message_id"],
    }
    if "correlation_id" in fact:
        outcome["correlation_id"] = fact["correlation_id"]
    return outcome


def with_file(fact: Mapping[str, Any], path: Path, digest: str) -> dict[str, Any]:
    """The fact with one more artifact, and with labels for its name and media type."""
    artifacts = [*(fact.get("artifacts") or []), digest]
    suffix = f".{len(artifacts)}" if len(artifacts) > 1 else ""
    media_type, encoding = mimetypes.guess_type(path.name)
    names = {
        f"file_name{suffix}": path.name,
        f"file_media_type{suffix}": (not encoding and media_type) or "application/octet-stream",
    }
    return {**fact, "artifacts": artifacts, "labels": {**names, **(fact.get("labels") or {})}}


def encode(fact: Mapping[str, Any]) -> bytes:
    """A `NewFact`. What would make the gateway refuse its whole batch is refused here."""
    if unknown := fact.keys() - _FIELDS:
        raise RefusedError("invalid_fact", f"unknown field {min(unknown, key=str)!r}")
    if ("object" in fact) == ("object_json" in fact):
        raise RefusedError("invalid_fact", "object: give it, or else object_json")
    given = {name: value for name, value in fact.items() if value is not None}
    for name, value in given.items():
        if not _has_its_type(name, value):
            raise RefusedError("invalid_fact", f"{name}: cannot be {value!r:.80}")
    try:
        statement = {name: given.get(name, "") for name in ["subject", "predicate"]}
        statement["objectJson"] = dumps(fact["object"]) if "object" in fact else fact["object_json"]
        envelope = {key: given[name] for key, name in _ENVELOPE.items() if name in given}
        return dumps({"envelope": envelope, "fact": statement}).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise RefusedError("invalid_fact", str(error)) from error


def _has_its_type(name: str, value: Any) -> bool:
    if name.endswith("_ms"):
        return type(value) is int and 0 <= value < 1 << 64
    if name == "labels":
        return isinstance(value, Mapping) and all(isinstance(it, str) for it in value.values())
    if name == "artifacts":
        return isinstance(value, list | tuple) and all(isinstance(it, str) for it in value)
    return isinstance(value, str) or name in {"object", "offset", *_MARKS}


def decode(stored: Message) -> Fact:
    """Reads a `StoredFact`."""
    fact: Message = {"offset": int(stored["offset"])}
    for key, value in stored["envelope"].items():
        if name := _ENVELOPE.get(key):
            fact[name] = int(value) if name.endswith("_ms") else value
    fact["subject"], fact["predicate"] = stored["fact"]["subject"], stored["fact"]["predicate"]
    fact["object"] = loads(stored["fact"]["objectJson"])
    fact["committed_at_unix_ms"] = int(stored.get("committedAtUnixMs", 0))
    fact.update({mark: True for mark in _MARKS if stored.get(mark)})
    return cast(Fact, fact)


def decode_gap(gap: Message) -> Gap:
    return Gap(int(gap["firstOffset"]), int(gap["lastOffset"]), gap["reason"])
