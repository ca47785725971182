"""What the tests of the packaged programs share: zones, commands, and waiting."""

import json
import os
import socket
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PATIENCE = 180

for variable in ("BSFG_DIR", "BSFG_REMOTE", "BSFG_CREDENTIALS"):
    os.environ.pop(variable, None)


def run(*command, input="", status=0, timeout=PATIENCE, **options):
    """Requires that exit status, and gives the process with what it printed."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words, input=input, capture_output=True, text=True, timeout=timeout, **options
    )
    assert status in (None, done.returncode), f"{words} gave {done.returncode}: {done.stderr}"
    assert "panicked at" not in done.stderr, done.stderr
    return done


def wait_for(what, probe):
    deadline = time.monotonic() + PATIENCE
    while not (found := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def facts(ids, **fields):
    fact = {"subject": "batch:B1", "predicate": "weighed", "object": 1, **fields}
    return "".join(json.dumps({"message_id": id, **fact}) + "\n" for id in ids)


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def ids(text):
    return [fact["message_id"] for fact in lines(text)]


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def spawn(self, *command, **options):
        """The process is killed when the test ends."""
        process = self.enterContext(subprocess.Popen([str(it) for it in command], **options))
        self.addCleanup(process.kill)
        return process


class Zone:
    """A zone's folder. Whichever program is in `binary` runs its gateway and its commands."""

    def __init__(self, case, binary, name, *flags):
        self.case, self.binary, self.dir = case, binary, case.folder / name
        self.cert = self.dir / "zone.crt"
        self.run("init", self.dir, "--zone", name, *flags)

    def run(self, *words, **options):
        return run(self.binary, "--dir", self.dir, *words, **options)

    def start(self):
        with open(self.dir.with_suffix(".log"), "a") as log:
            self.gateway = self.case.spawn(self.binary, "--dir", self.dir, "run", stderr=log)

        def is_ready():
            assert self.gateway.poll() is None, self.dir.with_suffix(".log").read_text()
            return self.run("status", "--ready", status=None).returncode == 0

        wait_for("the gateway", is_ready)

    def stop(self):
        self.gateway.terminate()
        assert self.gateway.wait(PATIENCE) == 0, self.dir.with_suffix(".log").read_text()

    def status(self):
        return json.loads(self.run("status", "--json").stdout)

    def tail(self, *flags):
        return lines(self.run("tail", *flags).stdout)

    def wait_for_facts(self, count, *flags):
        return wait_for(f"{count} facts", lambda: len(it := self.tail(*flags)) >= count and it)
