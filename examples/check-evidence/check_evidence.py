"""Checks an evidence file by the format's page alone: check_evidence.py FILE CERTIFICATE..."""

import sys
from collections import defaultdict
from hashlib import sha256
from io import BytesIO
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256, SHA384
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat


def require(holds: object, what: str) -> None:
    if not holds:
        sys.exit(f"NOT PROVEN: {what}")


class Reader(BytesIO):
    def take(self, count: int) -> bytes:
        require(count <= len(self.getbuffer()) - self.tell(), "something is cut short")
        return self.read(count)

    def varint(self) -> int:
        byte = self.take(1)[0]
        return byte if byte < 128 else byte - 128 + 128 * self.varint()

    def text(self) -> bytes:
        return self.take(self.varint())


def digests(joined: bytes) -> set[bytes]:
    return {joined[at : at + 32] for at in range(0, len(joined), 32)}


def verify(certificate: x509.Certificate, signature: bytes, statement: bytes) -> None:
    key = certificate.public_key()
    try:
        if isinstance(key, ec.EllipticCurvePublicKey):
            key.verify(
                signature, statement, ec.ECDSA(SHA256() if key.key_size == 256 else SHA384())
            )
        elif isinstance(key, rsa.RSAPublicKey):
            key.verify(signature, statement, padding.PSS(padding.MGF1(SHA256()), 32), SHA256())
        elif isinstance(key, ed25519.Ed25519PublicKey):
            key.verify(signature, statement)
        else:
            raise InvalidSignature
    except InvalidSignature:
        require(False, "a signature is false")


def read_proof(
    body: Reader, certificates: dict[bytes, x509.Certificate]
) -> tuple[bytes, list[bytes], set[bytes]]:
    """Gives the signer, the flow and the leaves."""
    statement = Reader(body.take(int.from_bytes(body.take(2), "big")))
    require(statement.take(16) == b"BSFG manifest 1\n", "a statement is of another kind")
    key = statement.take(32)
    require(key in certificates, f"no certificate has the key {key.hex()}")
    verify(certificates[key], body.read(), statement.getvalue())
    signer, _stream, *flow = (statement.text() for _ in range(4))
    require((flow[0] + b"/").startswith(signer + b"/"), "a zone has signed for another")
    names = certificates[key].subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    is_bsfgs = (
        certificates[key].issuer == certificates[key].subject
        and b"bsfg.internal" in certificates[key].tbs_certificate_bytes
    )
    require(
        not is_bsfgs or [name.value for name in names] == [signer.decode()],
        "a certificate is another zone's",
    )
    for _ in range(10):
        statement.varint()
    statement.take(32)
    return signer, flow, digests(statement.read())


def main(path: str, *certificate_paths: str) -> None:
    loaded = [x509.load_pem_x509_certificate(Path(it).read_bytes()) for it in certificate_paths]
    spki = (Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    certificates = {sha256(it.public_key().public_bytes(*spki)).digest(): it for it in loaded}
    file = Reader(Path(path).read_bytes())
    require(file.take(16) == b"BSFG evidence 1\n", "it is no evidence file")
    proof, facts, listed, artifacts = None, 0, set[bytes](), set[bytes]()
    batches, closings = defaultdict(set), defaultdict(list)
    while (header := file.take(9)) != b"E" + bytes(8):
        kind, body = header[:1], Reader(file.take(int.from_bytes(header[1:], "big")))
        if kind == b"P":
            proof = read_proof(body, certificates)
        elif kind == b"F" and proof:
            signer, flow, leaves = proof
            require(sha256(body.getvalue()).digest() in leaves, "a fact is not in its proof")
            if body.take(18)[-1]:  # the salt, the version, and whether a time follows
                body.varint()
            body.text()
            content = sha256(body.getvalue()[body.tell() :]).digest()
            require([body.text() for _ in range(6)][:2] == flow, "a fact is of another flow")
            extensions = {}
            while body.tell() < len(body.getbuffer()):
                tag = body.varint()
                extensions[tag] = body.text()
            listed |= digests(extensions.get(6, b""))
            batch = (extensions.get(1), signer, flow[1])
            if 8 not in extensions:
                batches[batch].add(content)
                facts += 1
            elif flow[0] == signer and (closing := Reader(extensions[8])).take(1) == b"\1":
                closings[batch].append((closing.varint(), closing.read()))
        else:
            require(kind == b"A", "a record is out of place")
            artifacts.add(sha256(body.getvalue()).digest())
    require(facts and not file.read(), "it has no facts, or goes on past its end")
    require(listed == artifacts, "the artifacts are not those that the facts list")
    for batch, given in closings.items():
        found = (len(batches[batch]), sha256(b"".join(sorted(batches[batch]))).digest())
        require(found in given and found[0] == max(given)[0], "a closed batch is not complete")
    print(f"PROVEN: {facts} facts, {len(closings)} complete batches")


if __name__ == "__main__":
    main(*sys.argv[1:])
