"""Modbus devices on pymodbus, behind a relay that can be late with their replies.

Unit 1 has a point of each type and order. Its first line lists their keys, with the values that
pymodbus reads from their registers. Unit 2 has the counter, in 20 holding registers. After `count`
that moves on at each read. It prints `read` and the fields of each request.

Settings: RTU=tcp for RTU frames. RTU=PATH for a serial port there, in place of TCP. With RESTLESS,
the counter also moves on when no read comes, and only the newest connection is answered: reads
that were given up would move it on between two polls, where no poller could see it.
Commands: `late N MS` delays every Nth reply. `refuse ADDRESS` makes that one of unit 2 illegal.
"""

import asyncio
import json
import os
import pty
import struct
import sys
import time
import tty

from pymodbus import FramerType
from pymodbus.client import ModbusTcpClient as Client
from pymodbus.constants import ExcCodes
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

NUMBERS = {
    "u16": (Client.DATATYPE.UINT16, 65_449),
    "i16": (Client.DATATYPE.INT16, -87),
    "u32": (Client.DATATYPE.UINT32, 4_000_000_123),
    "i32": (Client.DATATYPE.INT32, -123_456_789),
    "u64": (Client.DATATYPE.UINT64, 18_446_744_073_709_551_001),
    "i64": (Client.DATATYPE.INT64, -9_007_199_254_740_993),
    "f32": (Client.DATATYPE.FLOAT32, -1234.5625),
    "f64": (Client.DATATYPE.FLOAT64, 2.718281828459045),
    "string": (Client.DATATYPE.STRING, "Batch 7"),
}
# The order of the words, and whether each one's bytes are swapped.
ORDERS = {
    "abcd": ("big", False),
    "cdab": ("little", False),
    "badc": ("big", True),
    "dcba": ("little", True),
}
BITS = [index % 3 == 0 for index in range(32)]
UNREAD_SECONDS = 0.5
IS_RESTLESS = "RESTLESS" in os.environ


def registers(table: str, points: list[tuple[str, object]]) -> list[SimData]:
    """Holding registers lie side by side. Input registers lie apart, so each takes a request."""
    blocks, address = [], 0
    for kind, (datatype, value) in NUMBERS.items():
        for order, (word_order, is_swapped) in ORDERS.items():
            word_order = "big" if kind == "string" else word_order
            own = value if kind == "string" else value + len(blocks)
            words = Client.convert_to_registers(own, datatype, word_order)
            keys = f"name = '{table}-{kind}-{order}', table = '{table}', address = {address}, "
            keys += f"type = '{kind}', word_order = '{order}'"
            keys += f", registers = {len(words)}" if kind == "string" else ""
            points.append((keys, Client.convert_from_registers(words, datatype, word_order)))
            words = [(word << 8 | word >> 8) & 0xFFFF if is_swapped else word for word in words]
            blocks.append(SimData(address, values=words, datatype=DataType.REGISTERS))
            address += len(words) + (table == "input")
    return blocks


def bits(table: str, values: list[bool], points: list[tuple[str, object]]) -> list[SimData]:
    for address in range(3, 22):
        keys = f"name = '{table}-{address}', table = '{table}', address = {address}"
        points.append((keys, values[address]))
    return [SimData(0, values=values, datatype=DataType.BITS)]


class Rig:
    def __init__(self) -> None:
        self.counter = self.last = self.replies = self.late_every = self.late_ms = 0
        self.refused = -1
        self.newest: object = None
        self.moved_at = time.monotonic()

    def step(self) -> None:
        self.moved_at = time.monotonic()
        if self.counter < self.last:
            self.counter += 1
            print(self.counter, time.time_ns() // 1_000_000, flush=True)

    async def on_read(self, _function, _start, address, count, words, _written) -> ExcCodes | None:
        if address <= self.refused < address + count:
            return ExcCodes.ILLEGAL_ADDRESS
        if address == 0:
            self.step()
        words[:20] = [self.counter] * 20
        return None

    async def step_unread(self) -> None:
        while True:
            await asyncio.sleep(UNREAD_SECONDS / 10)
            if time.monotonic() - self.moved_at > UNREAD_SECONDS:
                self.step()

    async def relay(self, requests, write, device: tuple[str, int], is_rtu: bool) -> None:
        self.newest = requests
        # A poller sends each point afresh when it connects, which must not look like a repeat.
        self.last = max(self.last, self.counter + IS_RESTLESS)
        replies, to_device = await asyncio.open_connection(*device)
        try:
            while request := await requests.readexactly(8 if is_rtu else 12):
                fields = struct.unpack_from(">BBHH", request, 0 if is_rtu else 6)
                print("read", *fields, flush=True)
                if fields[0] > 2 or (IS_RESTLESS and requests is not self.newest):
                    continue
                to_device.write(request)
                reply, self.replies = await replies.read(300), self.replies + 1
                if self.late_every and self.replies % self.late_every == 0:
                    await asyncio.sleep(self.late_ms / 1000)
                write(reply)
        except (asyncio.IncompleteReadError, ConnectionError):
            to_device.close()


async def main() -> None:
    host, port, rtu = sys.argv[1], int(sys.argv[2]), os.environ.get("RTU")
    rig, points = Rig(), []
    tables = (
        bits("coil", BITS, points),
        bits("discrete", [not bit for bit in BITS], points),
        registers("holding", points),
        registers("input", points),
    )
    counter = SimData(0, values=[0] * 20, datatype=DataType.REGISTERS)
    server = ModbusTcpServer(
        [SimDevice(1, tables), SimDevice(2, [counter], action=rig.on_read)],
        framer=FramerType.RTU if rtu else FramerType.SOCKET,
        address=(host, 0),
    )
    await server.serve_forever(background=True)
    device = server.transport.sockets[0].getsockname()
    tasks = [asyncio.create_task(rig.step_unread())] if IS_RESTLESS else []
    if rtu in (None, "tcp"):
        await asyncio.start_server(
            lambda reader, writer: rig.relay(reader, writer.write, device, bool(rtu)), host, port
        )
    else:
        (ours, theirs), reader = pty.openpty(), asyncio.StreamReader()
        tty.setraw(theirs)
        os.symlink(os.ttyname(theirs), rtu)
        asyncio.get_running_loop().add_reader(ours, lambda: reader.feed_data(os.read(ours, 300)))
        relay = rig.relay(reader, lambda reply: os.write(ours, reply), device, True)
        tasks.append(asyncio.create_task(relay))
    print(json.dumps(points), "ok", sep="\n", flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        command, *arguments = line.split()
        numbers = [int(it) for it in arguments]
        if command == "count":
            rig.last += numbers[0]
        elif command == "late":
            rig.late_every, rig.late_ms = numbers
        else:
            rig.refused = numbers[0]
        print("ok", flush=True)
    os._exit(0)


asyncio.run(main())
