"""What differs on Arm: the width of a number. tests/long/arm names the three programs."""

import filecmp
import json
import os
import unittest

from harness import Case, Zone, facts, ids, lines, run

NATIVE, AARCH64, ARMV7 = (os.environ[f"BSFG_{it}"] for it in ("BINARY", "AARCH64", "ARMV7"))
PAST_4_GIB = (4 << 30) + (64 << 20)
LONG = {"timeout": 3600}


class Folders(Case):
    def test_each_platform_goes_on_from_what_the_others_stored(self):
        zone, stored, files = Zone(self, NATIVE, "PlantA"), [], {}
        for turn, binary in enumerate([NATIVE, ARMV7, AARCH64, NATIVE, AARCH64, ARMV7, NATIVE]):
            zone.binary = binary
            zone.run("verify", status=0 if turn else None)
            zone.start()
            self.assertEqual(zone.status()["alerts"], [])
            self.assertEqual(ids(zone.run("tail").stdout), stored)
            for digest, content in files.items():
                got = zone.run("object", "get", "--digest", digest, "--out", "-")
                self.assertEqual(got.stdout, content)

            # The earlier ones are duplicates, and the consumer has had them.
            new = [f"{turn}-{number}" for number in range(200)]
            stored += new
            zone.run("append", "--to", "PlantA", input=facts(stored))
            fetched = zone.run("fetch", "--consumer", "mes", "--all", "--confirm")
            self.assertEqual(ids(fetched.stdout), new)
            traced = json.loads(zone.run("trace", stored[0], "--json").stdout)["facts"]
            self.assertEqual([it["message_id"] for it in traced], stored[:1])
            content = f"turn {turn}\n" * 1000
            put = zone.run("object", "put", "-", "--bucket", "b", "--key", turn, input=content)
            files[json.loads(put.stdout)["digest"]] = content
            zone.stop()


class Past4GiB(Case):
    def test_a_log_on_32_bits_is_read_and_extended(self):
        # Emulation would take too long to fill it.
        zone, text = Zone(self, NATIVE, "PlantA"), "x" * 200_000
        count = PAST_4_GIB // len(text)
        zone.start()
        for first in range(0, count, 500):
            numbers = range(first, min(first + 500, count))
            zone.run("append", "--to", "PlantA", input=facts(map(str, numbers), object=text))
        zone.stop()

        zone.binary = ARMV7
        zone.start()
        again = facts(["0", str(count - 1)], object=text)
        zone.run("append", "--to", "PlantA", input=again + facts(["new"]))
        self.assertGreater(max(log["bytes"] for log in zone.status()["logs"]), 4 << 30)
        zone.run("consumer", "add", "mes")
        zone.run("confirm", "--consumer", "mes", count - 1)
        last = lines(zone.run("fetch", "--consumer", "mes").stdout)
        found = [(it["offset"], it["message_id"], it["object"]) for it in last]
        self.assertEqual(found, [(count, str(count - 1), text), (count + 1, "new", 1)])
        zone.stop()
        run(NATIVE, "--dir", zone.dir, "verify", **LONG)

    def test_an_artifact_on_32_bits_comes_back_whole(self):
        zone, sent, got = Zone(self, ARMV7, "PlantA"), self.folder / "sent", self.folder / "got"
        with open(sent, "wb") as file:
            for place in range(0, PAST_4_GIB + 1, 64 << 20):
                file.seek(place)
                file.write(b"at %d" % place)
        zone.start()
        put = json.loads(zone.run("object", "put", sent, **LONG).stdout)
        self.assertEqual(put["size"], sent.stat().st_size)
        zone.run("object", "get", "--digest", put["digest"], "--out", got, **LONG)
        self.assertTrue(filecmp.cmp(sent, got, shallow=False))


if __name__ == "__main__":
    unittest.main(verbosity=2)
