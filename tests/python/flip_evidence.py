"""Changes each byte of an evidence file in turn, and requires a checker to refuse it."""

import runpy
import sys
from pathlib import Path

checker, original, certificate = sys.argv[1:]
main = runpy.run_path(checker)["main"]
main(original, certificate)
whole, changed = Path(original).read_bytes(), Path(original + ".changed")
for at in range(len(whole)):
    for mask in (1, 128):
        changed.write_bytes(whole[:at] + bytes([whole[at] ^ mask]) + whole[at + 1 :])
        try:
            main(str(changed), certificate)
        except SystemExit:
            continue
        raise AssertionError(f"a change of byte {at} passes")
print(f"{len(whole)} bytes changed")
