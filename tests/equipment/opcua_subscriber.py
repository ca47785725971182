"""A plain asyncua subscriber, for the benchmark. It only prints how many values have come.

Its arguments are a server's URL, and how many of its numbered nodes to take.
"""

import asyncio
import sys

from asyncua import Client


class Counter:
    count = 0

    def datachange_notification(self, *_) -> None:
        self.count += 1


async def main() -> None:
    counter = Counter()
    async with Client(sys.argv[1], timeout=60, watchdog_intervall=60) as client:
        nodes = [client.get_node(f"ns=2;i={index + 1}") for index in range(int(sys.argv[2]))]
        subscription = await client.create_subscription(250, counter)
        await subscription.subscribe_data_change(nodes, queuesize=100, sampling_interval=0)
        while True:
            print("values", counter.count, flush=True)
            await asyncio.sleep(0.05)


asyncio.run(main())
