"""The image, by the manual's commands. tests/long/packages runs this in namespaces of its own."""

import os
import re
import shutil
import signal
import unittest
from pathlib import Path

from harness import ROOT, Case, ids, run, wait_for

os.environ["PATH"] = f"{Path(__file__).parent}:{os.environ['PATH']}"


class Image(Case):
    def setUp(self):
        super().setUp()
        shutil.copy(os.environ["BSFG_IMAGE"], self.folder)
        shutil.copy(ROOT / "packaging/compose.yaml", self.folder)
        self.engine = self.folder / "engine"

    def shell(self, script, **options):
        return run("bash", "-euc", script, cwd=self.folder, **options)

    def gateway(self, service):
        parent = (self.engine / f"{service}.pid").read_text()
        return Path("/proc", Path(f"/proc/{parent}/task/{parent}/children").read_text().strip())

    def stop(self, service):
        gateway = self.gateway(service)
        os.kill(int(gateway.name), signal.SIGTERM)
        wait_for(f"{service} to stop", lambda: not gateway.exists())

    def test_it_runs_the_demo_and_three_zones_and_never_starts_over_lost_data(self):
        page = (ROOT / "docs/start/containers.md").read_text()
        demo, site = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
        print(self.shell(demo).stdout)
        programs = run("find", self.engine / "bundle/rootfs", "-type", "f", "-perm", "/111").stdout
        self.assertEqual([Path(it).name for it in programs.split()], ["bsfg"])

        self.assertIn('"message_id":"B1-weigh"', self.shell(site).stdout)
        status = (self.gateway("plant") / "status").read_text()
        self.assertRegex(status, r"(?s)Uid:\t65532\t65532.*CapEff:\t0+\n")
        mounts = (self.gateway("plant") / "mounts").read_text()
        self.assertRegex(mounts, r"(?m)^\S+ / \S+ ro,")

        # It has the time zones.
        append = (
            "docker compose exec -T plant bsfg append --csv --dry-run --to Enterprise --id {at}"
        )
        append += " --subject s --predicate p --time at --time-zone Europe/Berlin"
        self.assertIn("1772341201000", self.shell(append, input="at\n2026-03-01 06:00:01\n").stdout)

        self.stop("enterprise")
        self.shell("docker compose exec enterprise bsfg status --ready", status=1)
        again = "docker compose up --detach --wait enterprise"
        tail = self.shell(f"{again}; docker compose exec enterprise bsfg tail")
        self.assertEqual(ids(tail.stdout), ["B1-weigh"])

        for service in ("plant", "dmz", "enterprise"):
            self.stop(service)
        shutil.rmtree(self.engine / "volumes/enterprise/data")
        self.assertIn("has run before", self.shell(again, status=1).stderr)


if __name__ == "__main__":
    unittest.main(verbosity=2)
