#!/usr/bin/env python3
"""Writes the container image, as an archive that is both an OCI layout and what Docker loads.

Usage: image.py PLATFORM VERSION FOLDER OUT

FOLDER has `bsfg` and the licences, as the platform's archive does.
"""

import gzip
import hashlib
import io
import json
import os
import sys
import tarfile
import time
from pathlib import Path
from typing import Any

USER = 65532
VOLUME = "/var/lib/bsfg"
PLATFORMS = {
    "x86_64": {"architecture": "amd64"},
    "aarch64": {"architecture": "arm64"},
    "armv7": {"architecture": "arm", "variant": "v7"},
}
MEDIA = "application/vnd.oci.image"
SECOND_NS = 10**9
MADE_AT = int(os.environ.get("SOURCE_DATE_EPOCH", time.time()))


class Tar:
    """An archive in memory, which makes the folders above each entry."""

    def __init__(self) -> None:
        self._bytes = io.BytesIO()
        self._tar = tarfile.TarFile(fileobj=self._bytes, mode="w")
        self._folders = {""}

    def file(self, path: str, content: bytes, mode: int = 0o644) -> None:
        entry = self._entry(path, mode)
        entry.size = len(content)
        self._tar.addfile(entry, io.BytesIO(content))

    def folder(self, path: str, mode: int = 0o755, owner: int = 0) -> None:
        if path not in self._folders:
            entry = self._entry(path, mode)
            entry.type, entry.uid, entry.gid = tarfile.DIRTYPE, owner, owner
            self._tar.addfile(entry)
            self._folders.add(path)

    def _entry(self, path: str, mode: int) -> tarfile.TarInfo:
        self.folder(path.rpartition("/")[0])
        entry = tarfile.TarInfo(path)
        entry.mode, entry.mtime = mode, MADE_AT
        return entry

    def finish(self) -> bytes:
        self._tar.close()
        return self._bytes.getvalue()


def root_file_system(folder: Path) -> bytes:
    root = Tar()
    root.file("usr/bin/bsfg", (folder / "bsfg").read_bytes(), 0o755)
    # An engine gives a new volume the owner and the mode of the folder that it covers.
    root.folder(VOLUME[1:], 0o750, USER)
    root.folder("tmp", 0o1777)
    for mount_point in ("dev", "proc", "sys"):
        root.folder(mount_point)
    users = f"root:x:0:0::/:/nonexistent\nbsfg:x:{USER}:{USER}::{VOLUME}:/nonexistent\n"
    root.file("etc/passwd", users.encode())
    root.file("etc/group", f"root:x:0:\nbsfg:x:{USER}:\n".encode())

    # Mozilla's list, and not this machine's bundle, to which a site may have added its own.
    authorities = sorted(Path("/usr/share/ca-certificates/mozilla").glob("*.crt"))
    zones = Path("/usr/share/zoneinfo")
    if not authorities or not (zones / "UTC").exists():
        sys.exit("The image needs Debian's ca-certificates and tzdata.")
    root.file("etc/ssl/certs/ca-certificates.crt", b"".join(map(Path.read_bytes, authorities)))
    for zone in sorted(zones.rglob("*")):
        name = zone.relative_to(zones)
        if zone.is_file() and name.parts[0] not in ("localtime", "posix", "right"):
            root.file(f"usr/share/zoneinfo/{name}", zone.read_bytes())

    for notice in sorted(folder.glob("*LICENSE*")):
        root.file(f"usr/share/doc/bsfg/{notice.name}", notice.read_bytes())
    for package in ("ca-certificates", "tzdata"):
        path = f"usr/share/doc/{package}/copyright"
        root.file(path, Path("/", path).read_bytes())
    return root.finish()


def settings(version: str) -> dict[str, Any]:
    return {
        "User": f"{USER}:{USER}",
        "Entrypoint": ["/usr/bin/bsfg"],
        "Cmd": ["run"],
        "Env": ["PATH=/usr/bin", f"BSFG_DIR={VOLUME}"],
        "WorkingDir": VOLUME,
        "Volumes": {VOLUME: {}},
        "StopSignal": "SIGTERM",
        "Healthcheck": {
            "Test": ["CMD", "/usr/bin/bsfg", "status", "--ready"],
            "Interval": 10 * SECOND_NS,
            "Timeout": 10 * SECOND_NS,
            "StartPeriod": 60 * SECOND_NS,
            "Retries": 3,
        },
        "Labels": {
            "org.opencontainers.image.title": "bsfg",
            "org.opencontainers.image.version": version,
            "org.opencontainers.image.licenses": "MIT OR Apache-2.0",
        },
    }


def digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def encode(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True).encode()


def place(described: dict[str, Any]) -> str:
    return f"blobs/{described['digest'].replace(':', '/')}"


def image(platform_name: str, version: str, folder: Path) -> bytes:
    archive, files = Tar(), root_file_system(folder)
    platform = {"os": "linux", **PLATFORMS[platform_name]}

    def blob(kind: str, content: bytes) -> dict[str, Any]:
        described = {"mediaType": f"{MEDIA}.{kind}", "digest": digest(content)}
        archive.file(place(described), content)
        return {**described, "size": len(content)}

    def document(kind: str, **fields: Any) -> bytes:
        return encode({"schemaVersion": 2, "mediaType": f"{MEDIA}.{kind}", **fields})

    created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(MADE_AT))
    description = {
        **platform,
        "created": created,
        "config": settings(version),
        "rootfs": {"type": "layers", "diff_ids": [digest(files)]},
        "history": [{"created": created, "created_by": "packaging/dist"}],
    }
    layer = blob("layer.v1.tar+gzip", gzip.compress(files, mtime=0))
    config = blob("config.v1+json", encode(description))
    kind = "manifest.v1+json"
    manifest = blob(kind, document(kind, config=config, layers=[layer]))
    # containerd reads the name in full, as Docker spells out `bsfg:VERSION`.
    names = {
        "org.opencontainers.image.ref.name": version,
        "io.containerd.image.name": f"docker.io/library/bsfg:{version}",
    }
    listed = {**manifest, "platform": platform, "annotations": names}
    archive.file("index.json", document("index.v1+json", manifests=[listed]))
    archive.file("oci-layout", encode({"imageLayoutVersion": "1.0.0"}))
    docker = {"Config": place(config), "RepoTags": [f"bsfg:{version}"], "Layers": [place(layer)]}
    archive.file("manifest.json", encode([docker]))
    return archive.finish()


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    Path(sys.argv[4]).write_bytes(image(sys.argv[1], sys.argv[2], Path(sys.argv[3])))
