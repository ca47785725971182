#!/usr/bin/env python3
"""Prints what the packaged programs are made of.

Usage: licenses.py list PART=TRIPLE...   each dependency, its licence, and the parts that have it
       licenses.py texts PART=TRIPLE     the same for one part, and then the licences' texts
"""

import json
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
NOTICE = re.compile(r"(un)?licen[cs]e|copying|copyright|notice", re.IGNORECASE)
SHARED_TEXTS = Path("/usr/share/common-licenses")
HEADING = """\
What BSFG's programs include. The source of each crate is published under its name and version,
and that of each C library in Debian. To link a program with another glibc, build BSFG from source.
"""


class Dependency(NamedTuple):
    name: str
    version: str
    license: str
    notices: tuple[Path, ...]


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, cwd=ROOT).stdout


def crates(manifest: str, triple: str, *selection: str) -> Iterator[Dependency]:
    """Those that are linked in, and none that only builds or tests."""
    common = ("--locked", "--quiet", "--manifest-path", manifest)
    edges = ("--edges", "normal,no-proc-macro", "--prefix", "none")
    tree = output("cargo", "tree", *common, *edges, "--target", triple, *selection)
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    options = ("--format-version", "1", "--all-features", "--filter-platform", triple)
    for crate in json.loads(output("cargo", "metadata", *common, *options))["packages"]:
        name, version, license = crate["name"], crate["version"], crate["license"]
        if not crate["source"] or (name, f"v{version}") not in linked:
            continue
        if not license:
            sys.exit(f"{name} {version} states no licence")
        # Those further down belong to the C code that a crate carries.
        files = sorted(Path(crate["manifest_path"]).parent.rglob("*"))
        notices = [it for it in files if NOTICE.match(it.name) and it.suffix != ".rs"]
        notices = [it for it in notices if it.is_file()]
        yield Dependency(name, version, license, tuple(notices or standard_texts(license)))


def standard_texts(license: str) -> list[Path]:
    """For a crate that names its licence and does not carry it."""
    return [SHARED_TEXTS / it for it in ("Apache-2.0", "MPL-2.0") if it in license]


def runtime(part: str) -> Iterator[Dependency]:
    rust = output("rustc", "--version").split()[1]
    yield Dependency("Rust's standard library", rust, "MIT OR Apache-2.0", ())
    if part == "windows":
        notice = Path("/usr/share/doc/mingw-w64-common/copyright")
        notices = (notice,) if notice.exists() else ()
        yield Dependency("MinGW-w64 runtime", installed("mingw-w64-common"), "ZPL-2.1", notices)
    elif part != "firmware":
        cross = {"aarch64": "libc6-dev-arm64-cross", "armv7": "libc6-dev-armhf-cross"}
        version = installed(cross.get(part, "libc6-dev"), "libc6-dev")
        notices_of_glibc = (Path("/usr/share/doc/libc6/copyright"), SHARED_TEXTS / "LGPL-2.1")
        yield Dependency("glibc", version, "LGPL-2.1-or-later", notices_of_glibc)


def installed(*packages: str) -> str:
    """The version of the first of these Debian packages that is here."""
    lines = output("dpkg-query", "--show", "--showformat", "${Package} ${Version}\n").splitlines()
    versions = dict(line.split(" ", 1) for line in lines)
    return next((versions[it] for it in packages if versions.get(it)), "-")


def dependencies(part: str, triple: str) -> Iterator[Dependency]:
    yield from runtime(part)
    if part == "firmware":
        yield from crates("edge-node/stm32f405/Cargo.toml", triple, "--all-features")
        yield from crates("edge-node/c/Cargo.toml", triple)
    else:
        edge = () if part == "windows" else ("--package", "bsfg-edge")
        yield from crates("Cargo.toml", triple, "--package", "bsfg-gateway", *edge)


def main(what: str, platforms: list[str]) -> None:
    parts: dict[Dependency, set[str]] = defaultdict(set)
    for part, triple in (it.split("=") for it in platforms):
        for dependency in dependencies(part, triple):
            parts[dependency].add(part)

    print(HEADING)
    owners: dict[str, list[str]] = defaultdict(list)
    for it in sorted(parts):
        print(f"{it.name:32} {it.version:24} {it.license:48} {' '.join(sorted(parts[it]))}")
        for text in dict.fromkeys(path.read_text(errors="replace") for path in it.notices):
            owners[text.strip()].append(f"{it.name} {it.version}")
    if what == "texts":
        for text, names in owners.items():
            print(f"\n{'=' * 100}\n{', '.join(names)}\n\n{text}")


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in ("list", "texts"):
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2:])
