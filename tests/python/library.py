"""Uses each part of the library on the gateway that the environment names."""

import io
import os
import sys
import tempfile
import threading
from decimal import Decimal
from pathlib import Path

import bsfg

gateway, numbers = bsfg.Gateway(), sys.argv[1]


def fact(message_id, value=1, **more):
    names = {"message_id": message_id, "to_zone": "PlantA", "subject": "s", "predicate": "p"}
    return {**names, "object": value, **more}


def refusal(call, *args):
    try:
        call(*args)
    except bsfg.RefusedError as error:
        return error.code
    return None


assert gateway.append(fact("a", bsfg.loads(numbers))) == bsfg.Appended(2, False)
assert gateway.append(fact("a", bsfg.loads(numbers))).duplicate
gateway.append_all([fact("b", {"kg": Decimal("1.10")}), fact("c")])
assert refusal(gateway.append, fact("a")) == "conflicting_duplicate"
for wrong in [{"causation": "a"}, {"object": float("nan")}, {"labels": {"n": 1}}, {"subject": 7}]:
    assert refusal(gateway.append, fact("x", **wrong)) == "invalid_fact", wrong

seen, gaps = [], []


def fail_at_c(fetched):
    seen.append(fetched)
    assert fetched["message_id"] != "c", "planned"


try:
    gateway.consume("mes", fail_at_c, on_gap=gaps.append)
except AssertionError as error:
    assert str(error) == "planned"
gateway.consume("mes", seen.append, drain=True)
assert [bsfg.dumps(it["object"]) for it in seen] == [numbers, '{"kg":1.10}', "1", "1"]
assert gaps == [bsfg.Gap(1, 1, "expired")]
print(bsfg.answer(seen[0], "mes", "rejected_by", 1)["message_id"])

data = os.urandom(5 << 20)
digest = gateway.put(io.BytesIO(data))
with tempfile.TemporaryDirectory() as folder:
    gateway.get(digest, Path(folder, "copy"))
    assert refusal(gateway.get, "sha256:" + "0" * 64, Path(folder, "absent")) == "missing_artifact"
    assert [path.read_bytes() for path in Path(folder).iterdir()] == [data]

# Three times what the log holds, so the producer has to wait for its consumer.
small, ids, got = bsfg.Gateway(stream="small"), [str(number) for number in range(300)], []
large = [fact(it, "x" * (10_000 if int(it) % 7 else 1)) for it in ids]
producer = threading.Thread(target=small.append_all, args=[large], daemon=True)
producer.start()
for _ in range(100_000):
    small.consume("mes", lambda fetched: got.append(fetched["message_id"]), drain=True)
    if len(got) >= len(ids):
        break
    producer.join(0.1)
assert got == ids
