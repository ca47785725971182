"""The edge node Plant/python, with pysparkplug's payloads. Its data has aliases, and no types.

Its arguments are the broker's. It prints `command` for each that it gets, and answers with a birth.
Commands: `birth`. `swap` exchanges the first two aliases for the next birth. `types` sends a metric
of each type from the device "kit", and `old` one from the past. `skip N` leaves out messages.
`death BD_SEQ` publishes a will.
"""

import sys
import threading
import time
from datetime import datetime, timezone

import pysparkplug as psp
from paho.mqtt.client import Client
from pysparkplug import DataType

VALUES = {
    "Int8": (DataType.INT8, -128),
    "Int16": (DataType.INT16, -87),
    "Int32": (DataType.INT32, -(2**31)),
    "Int64": (DataType.INT64, -(2**53) - 1),
    "UInt8": (DataType.UINT8, 255),
    "UInt16": (DataType.UINT16, 65_449),
    "UInt32": (DataType.UINT32, 2**32 - 87),
    "UInt64": (DataType.UINT64, 2**64 - 1),
    "Float": (DataType.FLOAT, 0.1),
    "Double": (DataType.DOUBLE, 0.1 + 0.2),
    "Boolean": (DataType.BOOLEAN, True),
    "String": (DataType.STRING, "Füller"),
    "DateTime": (DataType.DATETIME, datetime(2026, 3, 1, 6, 0, 0, 250_000, timezone.utc)),
    "Text": (DataType.TEXT, "two\nlines"),
    "UUID": (DataType.UUID, "00000000-0000-0000-0000-000000000001"),
    "Bytes": (DataType.BYTES, b"\x00\xff"),
    "Null": (DataType.INT32, None),
    "Int16Array": (DataType.INT16_ARRAY, (-87, 1)),
    "FloatArray": (DataType.FLOAT_ARRAY, (0.1,)),
    "BooleanArray": (DataType.BOOLEAN_ARRAY, (True, False, False)),
    "StringArray": (DataType.STRING_ARRAY, ("a", "", "bc")),
}


def now() -> int:
    return time.time_ns() // 1_000_000


class EdgeNode:
    def __init__(self, host: str, port: int) -> None:
        self.counter = self.seq = self.bd_seq = 0
        self.aliases = {"Counter": 1, "Spare": 2}
        self.lock, self.is_connected = threading.Lock(), threading.Event()
        self.client = Client()
        self.client.reconnect_delay_set(1, 1)
        self.client.on_connect = lambda *_: self.client.subscribe("spBv1.0/Plant/NCMD/python")
        self.client.on_subscribe = lambda *_: self.is_connected.set()
        self.client.on_message = self.on_command
        self.client.connect(host, port)
        self.client.loop_start()
        self.is_connected.wait()

    def on_command(self, _client, _data, message) -> None:
        (metric,) = psp.NCmd.decode(message.payload).metrics
        with self.lock:
            print("command", metric.name, metric.value, flush=True)
            self.birth()

    def send(self, kind, metrics, device: str = "") -> int:
        payload = kind(timestamp=now(), seq=self.seq, metrics=tuple(metrics))
        topic = f"spBv1.0/Plant/{kind.__name__.upper()}/python/{device}".rstrip("/")
        self.client.publish(topic, payload.encode())
        self.seq = (self.seq + 1) % 256
        return payload.timestamp

    def birth(self) -> None:
        self.seq = 0
        metrics = [psp.Metric(now(), "bdSeq", DataType.INT64, value=self.bd_seq)]
        for name, alias in self.aliases.items():
            metrics.append(psp.Metric(now(), name, DataType.INT32, value=-1, alias=alias))
        self.send(psp.NBirth, metrics)

    def count(self) -> None:
        self.counter += 1
        alias = self.aliases["Counter"]
        metric = psp.Metric(None, None, DataType.INT32, value=self.counter, alias=alias)
        print(self.counter, self.send(psp.NData, [metric]), flush=True)

    def types(self) -> None:
        for kind in (psp.DBirth, psp.DData):
            metrics = [
                psp.Metric(now(), name if kind is psp.DBirth else None, datatype, None, value, n)
                for n, (name, (datatype, value)) in enumerate(VALUES.items(), 10)
            ]
            self.send(kind, metrics, "kit")

    def obey(self, command: str, number: int = 0) -> None:
        if command == "count":
            for _ in range(number):
                self.count()
        elif command == "skip":
            self.seq = (self.seq + number) % 256
        elif command == "swap":
            self.aliases = dict(zip(self.aliases, reversed(self.aliases.values()), strict=True))
        elif command == "old":
            old = psp.Metric(1_772_344_800_250, "Spare", DataType.INT32, None, -5, None, True)
            self.send(psp.NData, [old])
        elif command == "death":
            will = psp.NDeath(None, psp.Metric(None, "bdSeq", DataType.INT64, value=number))
            self.client.publish("spBv1.0/Plant/NDEATH/python", will.encode(include_dtypes=True), 1)
        else:
            {"birth": self.birth, "types": self.types}[command]()


node = EdgeNode(sys.argv[1], int(sys.argv[2]))
print("ok", flush=True)
for line in sys.stdin:
    command, *numbers = line.split()
    with node.lock:
        node.obey(command, *map(int, numbers))
        print("ok", flush=True)
