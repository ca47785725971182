"""An OPC UA server on asyncua, with a variable of each type under "Types".

Settings: FIRST, the counter's first value. HISTORY, how many values and events that keeps.
Commands: `event TEXT`. `close NAME:STATUS` has that object answer Browse so;
`Good` opens it again.
"""

import asyncio
import math
import os
import sys
import uuid
from datetime import datetime, timezone

from asyncua import Server, ua

THEN = datetime(2026, 3, 1, 6, 0, 0, 123456, timezone.utc)
VALUES = {
    "Boolean": ua.Variant(True),
    "SByte": ua.Variant(-128, ua.VariantType.SByte),
    "Int16": ua.Variant(-87, ua.VariantType.Int16),
    "Int64": ua.Variant(-(2**63), ua.VariantType.Int64),
    "UInt64": ua.Variant(2**64 - 1, ua.VariantType.UInt64),
    "Float": ua.Variant(0.1, ua.VariantType.Float),
    "Double": ua.Variant(0.1 + 0.2),
    "NaN": ua.Variant(math.nan),
    'Odd "name"\n\x1b[2J': ua.Variant("\x1b[31mred\n"),
    "DateTime": ua.Variant(THEN),
    "Guid": ua.Variant(uuid.UUID(int=1)),
    "ByteString": ua.Variant(b"\x00\xff"),
    "LocalizedText": ua.Variant(ua.LocalizedText("Füller")),
    "Long": ua.Variant(list(range(2**53, 2**53 + 5000)), ua.VariantType.Int64),
    "Matrix": ua.Variant([[1, 2, 3], [4, 5, 6]], ua.VariantType.Int32),
    "Structure": ua.Variant(ua.Range(0.0, 1.0)),
}


async def add_types(server: Server, space: int) -> None:
    folder = await server.nodes.objects.add_folder(space, "Types")
    for name, value in VALUES.items():
        node = await folder.add_variable(
            ua.NodeId(name, space), ua.QualifiedName(name, space), value
        )
        status = ua.StatusCodes.UncertainSensorNotAccurate if name == "Float" else 0
        await node.write_value(ua.DataValue(value, ua.StatusCode(status), SourceTimestamp=THEN))


async def main() -> None:
    server = Server()
    await server.init()
    server.set_endpoint(f"opc.tcp://{sys.argv[1]}:{sys.argv[2]}")
    server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
    space = await server.register_namespace("urn:plant")
    await add_types(server, space)
    filler = await server.nodes.objects.add_object(space, "Filler")
    counter, interval = int(os.environ.get("FIRST", "1")) - 1, 0
    variable = await filler.add_variable(
        ua.NodeId("Counter", space), "Counter", counter, ua.VariantType.UInt32
    )
    closed = {}
    views = server.iserver.view_service
    browse = views._browse

    def browse_unless_closed(description: ua.BrowseDescription) -> ua.BrowseResult:
        if status := closed.get(description.NodeId):
            return ua.BrowseResult(StatusCode=ua.StatusCode(status))
        return browse(description)

    views._browse = browse_unless_closed
    events = await server.get_event_generator(emitting_node=filler)

    async def count() -> None:
        nonlocal counter
        counter, now = counter + 1, datetime.now(timezone.utc)
        value = ua.Variant(counter, ua.VariantType.UInt32)
        print(counter, int(now.timestamp() * 1000), flush=True)
        await variable.write_value(ua.DataValue(value, SourceTimestamp=now))

    async def run() -> None:
        while True:
            await asyncio.sleep((interval or 20) / 1000)
            if interval:
                await count()

    await server.start()
    if history := int(os.environ.get("HISTORY", "0")):
        await server.historize_node_data_change(variable, period=None, count=history)
        await server.historize_node_event(filler, period=None, count=history)
    running = asyncio.create_task(run())
    print("ok", flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        command, argument = line.split()
        if command == "count":
            for _ in range(int(argument)):
                await count()
        elif command == "run":
            interval = int(argument)
        elif command == "close":
            name, status = argument.split(":")
            node = await server.nodes.objects.get_child(f"{space}:{name}")
            closed[node.nodeid] = getattr(ua.StatusCodes, status)
        else:
            await events.trigger(message=argument)
        print("ok", flush=True)
    running.cancel()
    os._exit(0)


asyncio.run(main())
