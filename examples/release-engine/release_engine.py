#!/usr/bin/env python3
"""Accepts or rejects each tested batch, once, however often it is killed.

It fetches, decides, appends its decision, and only then confirms. A kill before the confirmation
brings the same fact again. The decision's id follows from that fact, so the gateway knows the
second decision for a duplicate, and the engine needs no state of its own.
"""

import argparse
import hashlib
import http.client
import json
import logging
import socket
import sys
import time
from decimal import Decimal
from typing import Any

Json = dict[str, Any]

CONSUMER = "release-engine"
ASSAY_PERCENT_MIN, ASSAY_PERCENT_MAX = Decimal(95), Decimal(105)
WAIT_S = 30
RETRY_S = 1
# The same call may succeed later, or else the next fetch puts things right.
TEMPORARY = {"stream_full", "storage_failed", "history_mismatch", "unavailable"}

log = logging.getLogger(CONSUMER)


class RefusalError(Exception):
    """The gateway said no."""

    def __init__(self, reply: Json) -> None:
        super().__init__(reply.get("message"))
        details = reply.get("details")
        self.code: str = details[0]["debug"]["code"] if details else reply["code"]


class Gateway:
    """BoundaryService, as JSON over the zone's Unix socket."""

    def __init__(self, socket_path: str) -> None:
        self.socket_path = socket_path

    def call(self, method: str, request: Json) -> Json:
        with socket.socket(socket.AF_UNIX) as unix:
            unix.settimeout(2 * WAIT_S)
            unix.connect(self.socket_path)
            connection = http.client.HTTPConnection("localhost")
            connection.sock = unix
            headers = {"Content-Type": "application/json", "Connection": "close"}
            path = f"/bsfg.v1.BoundaryService/{method}"
            connection.request("POST", path, json.dumps(request), headers)
            with connection.getresponse() as response:
                reply: Json = json.load(response)
        if response.status != http.client.OK:
            raise RefusalError(reply)
        return reply


def objections(object_json: str) -> list[str]:
    """Why a batch with these results cannot be released. The gateway has validated none of it."""
    results = json.loads(object_json, parse_float=Decimal, parse_int=Decimal)
    if not isinstance(results, dict):
        return ["the results are not an object"]
    found = []
    if results.get("sterile") is not True:
        found.append("not shown to be sterile")
    assay = results.get("assay_percent")
    if not (isinstance(assay, Decimal) and ASSAY_PERCENT_MIN <= assay <= ASSAY_PERCENT_MAX):
        found.append(f"assay_percent is not from {ASSAY_PERCENT_MIN} to {ASSAY_PERCENT_MAX}")
    return found


def decide(envelope: Json, fact: Json) -> Json:
    """The outcome of a `batch_tested` fact, addressed to its origin."""
    reasons = objections(fact["objectJson"])
    # An id is unique only within its origin, and may be as long as an id can be.
    cause = json.dumps([envelope["fromZone"], envelope["messageId"]])
    return {
        "envelope": {
            "message_id": f"release-{hashlib.sha256(cause.encode()).hexdigest()[:32]}",
            "to_zone": envelope["fromZone"],
            "correlation_id": envelope.get("correlationId"),
            "causation_id": envelope["messageId"],
        },
        "fact": {
            "subject": fact["subject"],
            "predicate": "rejected_by" if reasons else "accepted_by",
            "object_json": json.dumps({"by": CONSUMER, "reasons": reasons}),
        },
    }


def record(gateway: Gateway, decision: Json) -> None:
    subject, outcome = decision["fact"]["subject"], decision["fact"]["predicate"]
    try:
        reply = gateway.call("AppendFact", decision)
    except RefusalError as refusal:
        if refusal.code != "conflicting_duplicate":
            raise
        log.warning("%r was decided before, under other rules; that decision stands", subject)
    else:
        log.info("%r %s%s", subject, outcome, " (again)" if reply.get("duplicate") else "")


def work_one_page(gateway: Gateway, wait_s: int) -> bool:
    """Returns whether there was anything to do."""
    page = gateway.call("FetchFacts", {"consumer_name": CONSUMER, "wait_ms": 1000 * wait_s})
    facts, gaps = page.get("facts", []), page.get("gaps", [])
    for gap in gaps:
        log.error("offsets %(firstOffset)s to %(lastOffset)s are gone: %(reason)s", gap)
    for stored in facts:
        if stored["fact"]["predicate"] == "batch_tested":
            record(gateway, decide(stored["envelope"], stored["fact"]))
    if facts or gaps:
        gateway.call("ConfirmReceipt", {"consumer_name": CONSUMER, "position": page["position"]})
    return bool(facts or gaps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("socket", help="the zone's bsfg.sock")
    parser.add_argument("--drain", action="store_true", help="stop once the inbox is confirmed")
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    gateway = Gateway(args.socket)
    while True:
        try:
            if not work_one_page(gateway, 0 if args.drain else WAIT_S) and args.drain:
                return
        except (RefusalError, OSError, http.client.HTTPException) as error:
            if isinstance(error, RefusalError) and error.code not in TEMPORARY:
                sys.exit(f"refused, and nothing is lost: {error}")
            log.warning("%s; trying again", error)
            time.sleep(RETRY_S)


if __name__ == "__main__":
    main()
