"""The files that travel with facts, sent and read as streams."""

import base64
import hashlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ._connection import Connection, LocalError
from ._errors import RefusedError
from ._facts import Message
from ._retry import Retry

_CHUNK_BYTES = 768 << 10


def put(connection: Connection, retry: Retry, file: BinaryIO) -> str:
    start = file.tell() if file.seekable() else None
    size = None if start is None else file.seek(0, os.SEEK_END) - start

    def messages() -> Iterator[Message]:
        try:
            if start is not None:
                file.seek(start)
            yield {"size": size}
            while data := file.read(_CHUNK_BYTES):
                yield {"data": base64.b64encode(data).decode()}
        except OSError as error:
            raise LocalError from error

    def attempt() -> str:
        [stored] = connection.stream("PutObject", messages())
        return str(stored["digest"])

    try:
        if start is not None:
            return retry.run(attempt)
        # What a pipe has given cannot be read again.
        connection.close()
        retry.run(connection.open)
        return attempt()
    except LocalError as error:
        raise error.__cause__ or error from None


def get(connection: Connection, retry: Retry, digest: str, file: BinaryIO) -> None:
    hasher, offset = hashlib.sha256(), 0

    def resume() -> None:
        nonlocal offset
        for message in connection.stream("GetObject", [{"digest": digest, "offset": offset}]):
            data = base64.b64decode(message.get("data", ""))
            file.write(data)
            hasher.update(data)
            offset += len(data)

    retry.run(resume)
    if f"sha256:{hasher.hexdigest()}" != digest.lower():
        raise RefusedError("missing_artifact", f"what came does not match {digest}")


def get_file(connection: Connection, retry: Retry, digest: str, path: Path) -> None:
    """The file appears whole and durable, or not at all."""
    partial = path.with_name(f".bsfg-{secrets.token_hex(8)}")
    try:
        with partial.open("xb") as file:
            get(connection, retry, digest, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
