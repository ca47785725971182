"""One connection to a gateway, and single attempts at calls over it."""

import http.client
import json
import os
import socket
import ssl
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ._errors import Error, RefusedError, UnavailableError
from ._facts import Message

# A remote gateway that is silent for longer is given up for its standby.
_DIAL_SECONDS_MAX = 5
_SILENCE_SECONDS_MAX = 15
_CERTIFICATE = "-----BEGIN CERTIFICATE-----"
# A flag for the last message, and a length.
_FRAME = struct.Struct(">BI")


@dataclass(frozen=True)
class Place:
    """A zone's folder, or else the addresses of a gateway and its standbys."""

    folder: Path
    addresses: Sequence[str]
    credentials: Path | None


class LocalError(Exception):
    """Carries a failure of the caller's own file past the code that takes one for an outage."""


class Connection:
    """It is opened when it is needed, and again after it has broken."""

    def __init__(self, place: Place) -> None:
        self._place = place
        self._http: http.client.HTTPConnection | None = None
        self._next_address = 0
        # How many times it has been opened.
        self.count = 0

    def close(self) -> None:
        if self._http:
            self._http.close()
        self._http = None

    __del__ = close

    def open(self) -> http.client.HTTPConnection:
        if self._http is None or self._http.sock is None:
            connected = self._dial() if self._place.addresses else self._open_socket()
            self._http = http.client.HTTPConnection("localhost")
            self._http.sock = connected
            self.count += 1
        return self._http

    def call(self, method: str, request: Message | bytes) -> Message:
        body = request if isinstance(request, bytes) else json.dumps(request).encode()
        with self._post(method, "application/json", body) as response:
            reply: Message = json.load(response)
            return reply

    def stream(self, method: str, requests: Iterable[Message]) -> Iterator[Message]:
        texts = (json.dumps(request).encode() for request in requests)
        frames = (_FRAME.pack(0, len(text)) + text for text in texts)
        # After an early refusal, or an early stop, nothing says where the next reply begins.
        with closing(self), self._post(method, "application/connect+json", frames) as response:
            while True:
                is_last, length = _FRAME.unpack(response.read(_FRAME.size))
                message = json.loads(response.read(length))
                if not is_last:
                    yield message
                elif "error" in message:
                    raise _error(message["error"])
                else:
                    return

    @contextmanager
    def _post(
        self, method: str, media_type: str, body: bytes | Iterable[bytes]
    ) -> Iterator[http.client.HTTPResponse]:
        connection = self.open()
        try:
            # A gateway that refuses an upload stops reading it, and its reply says why.
            with suppress(BrokenPipeError, ConnectionResetError):
                path = f"/bsfg.v1.BoundaryService/{method}"
                connection.request("POST", path, body, {"Content-Type": media_type})
            response = connection.getresponse()
            if response.status != http.client.OK:
                raise _error(json.load(response))
            yield response
        except RefusedError:
            raise
        except (OSError, http.client.HTTPException, struct.error, json.JSONDecodeError) as error:
            self.close()
            if isinstance(error, ssl.SSLError) and "ALERT" in str(error.reason):
                raise Error(f"the gateway refused the credentials: {error.reason}") from error
            raise UnavailableError("the connection to the gateway was lost") from error
        except BaseException:
            self.close()
            raise

    def _open_socket(self) -> socket.socket:
        folder = self._place.folder
        if not (folder / "bsfg.toml").exists() and not (folder / "bsfg.sock").exists():
            raise Error(f"{folder} is not a zone's folder")
        unix, handle = socket.socket(socket.AF_UNIX), os.open(folder, os.O_PATH)
        try:
            # The folder's own path may be too long for a socket's address.
            unix.connect(f"/proc/self/fd/{handle}/bsfg.sock")
        except OSError as error:
            unix.close()
            if isinstance(error, PermissionError):
                raise Error(f"cannot open {folder / 'bsfg.sock'}: {error}") from error
            raise UnavailableError(f"the gateway of {folder} is not running") from error
        finally:
            os.close(handle)
        return unix

    def _dial(self) -> socket.socket:
        addresses, tls = self._place.addresses, self._tls()
        failures: dict[str, OSError] = {}
        # The address that has just failed comes last.
        for _ in addresses:
            address = addresses[self._next_address % len(addresses)]
            self._next_address += 1
            host, _, port = address.rpartition(":")
            try:
                tcp = socket.create_connection((host.strip("[]"), int(port)), _DIAL_SECONDS_MAX)
                tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                secure = tls.wrap_socket(tcp)
            except OSError as error:
                failures[address] = error
            else:
                secure.settimeout(_SILENCE_SECONDS_MAX)
                return secure
        causes = "; at ".join(f"{address}: {error}" for address, error in sorted(failures.items()))
        is_for_good = all(isinstance(it, ssl.SSLCertVerificationError) for it in failures.values())
        kind = Error if is_for_good else UnavailableError
        raise kind(f"cannot connect to the gateway at {causes}")

    def _tls(self) -> ssl.SSLContext:
        """The credentials are a key, its certificate, and then those that the gateway may have."""
        path = self._place.credentials
        if path is None:
            raise Error("a remote gateway needs credentials, from `bsfg client add`")
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.minimum_version = ssl.TLSVersion.TLSv1_3
        # Only the gateway's own certificate is trusted, so its name says nothing more.
        tls.check_hostname = False
        tls.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
        try:
            gateways = path.read_text("utf-8-sig").split(_CERTIFICATE)[2:]
            tls.load_verify_locations(cadata="".join(_CERTIFICATE + it for it in gateways))
            tls.load_cert_chain(path)
        except (OSError, ValueError) as error:
            why = f"cannot use {path} ({error}); give the file that `bsfg client add` wrote"
            raise Error(why) from error
        return tls


def _error(reply: Message) -> Error:
    for detail in reply.get("details", []):
        if detail.get("type") == "bsfg.v1.Refusal":
            return RefusedError(detail["debug"]["code"], detail["debug"]["message"])
    code, message = reply.get("code"), reply.get("message", "")
    if code == "unimplemented":
        return Error("the gateway is too old for this call; upgrade it")
    is_lasting = code in {"invalid_argument", "resource_exhausted"}
    return Error(message) if is_lasting else UnavailableError(message)
