#!/usr/bin/env python3
"""Accepts or rejects each tested batch, once, however often it is killed.

A fact is confirmed only once its decision is durable, so a kill before that brings it again. The
decision's id follows from that fact. The gateway therefore knows the second decision for a
duplicate, and the engine needs no state of its own.
"""

import argparse
import logging
import sys
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import bsfg

CONSUMER = "release-engine"
ASSAY_PERCENT_MIN, ASSAY_PERCENT_MAX = 95, 105

log = logging.getLogger(CONSUMER)


def objections(results: Any) -> list[str]:
    """Why a batch with these results cannot be released. The gateway has validated none of it."""
    if not isinstance(results, dict):
        return ["the results are not an object"]
    found = []
    if results.get("sterile") is not True:
        found.append("not shown to be sterile")
    assay = results.get("assay_percent")
    if not (isinstance(assay, int | Decimal) and ASSAY_PERCENT_MIN <= assay <= ASSAY_PERCENT_MAX):
        found.append(f"assay_percent is not from {ASSAY_PERCENT_MIN} to {ASSAY_PERCENT_MAX}")
    return found


def decide(gateway: bsfg.Gateway, tested: bsfg.Fact) -> None:
    reasons = objections(tested["object"])
    subject, outcome = tested["subject"], "rejected_by" if reasons else "accepted_by"
    decision = bsfg.answer(tested, CONSUMER, outcome, {"by": CONSUMER, "reasons": reasons})
    try:
        appended = gateway.append(decision)
    except bsfg.RefusedError as refusal:
        if refusal.code != "conflicting_duplicate":
            raise
        log.warning("%r was decided before, under other rules; that decision stands", subject)
    else:
        log.info("%r %s%s", subject, outcome, " (again)" if appended.duplicate else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zone", type=Path, help="the zone's folder, or its bsfg.sock")
    parser.add_argument("--drain", action="store_true", help="stop once the inbox is confirmed")
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    gateway = bsfg.Gateway(args.zone.parent if args.zone.name == "bsfg.sock" else args.zone)
    try:
        gateway.consume(
            CONSUMER, partial(decide, gateway), predicate="batch_tested", drain=args.drain
        )
    except bsfg.Error as error:
        sys.exit(f"refused, and nothing is lost: {error}")


if __name__ == "__main__":
    main()
