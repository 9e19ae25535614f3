"""Workers that speak the real protocol over real WebSockets, and only pretend to train: a step a second each."""

import asyncio
import json
import random
import time

from websockets.asyncio.client import connect

DEVICE = {"accelerator": "cpu", "name": "simulated", "memory_bytes": 64 << 30, "threads": 1, "precisions": ["fp32"]}


class SimulatedWorker:
    def __init__(self, name):
        self.name = name
        self.numbers = {}  # Of the last report, by assignment.
        self.attempt = None
        self.steps = {}  # Reported, by job.
        self.unacknowledged = {}  # When each was sent, by assignment and number.
        self.waits = []  # For the acknowledgements of steps.

    async def report(self, assignment, *reports):
        numbered = []
        for report in reports:
            number = self.numbers[assignment] = self.numbers.get(assignment, 0) + 1
            self.unacknowledged[assignment, number] = time.monotonic()
            numbered.append({"assignment": assignment, "number": number, "seconds": number, "report": report})
        await self.socket.send(json.dumps({"type": "reports", "reports": numbered}))

    async def begin(self, assignment):
        if assignment["attempt"] == 0:
            await self.report(assignment["id"], {"type": "accepted"}, {"type": "checked", "report": {"rows": 1}})
            return
        started = {"type": "started", "step": 0, "total_steps": 1_000_000}
        await self.report(assignment["id"], {"type": "accepted"}, started, {"type": "phase", "name": "training"})
        self.attempt = assignment

    async def listen(self):
        async for text in self.socket:
            message = json.loads(text)
            assert message["type"] != "refused", message
            for assignment in message.get("assignments", []):
                if assignment["id"] not in self.numbers:
                    await self.begin(assignment)
            for assignment, through in message.get("through", {}).items():
                for key in [key for key in self.unacknowledged if key[0] == assignment and key[1] <= through]:
                    wait = time.monotonic() - self.unacknowledged.pop(key)
                    if self.steps:
                        self.waits.append(wait)

    async def step(self):
        job = self.attempt["job"]
        step = self.steps[job] = self.steps.get(job, 0) + 1
        metrics = {"step": step, "loss": 1 / step, "grad_norm": 1, "learning_rate": 2e-4, "tokens": 8192}
        await self.report(self.attempt["id"], {"type": "step", "metrics": metrics | {"tokens_per_second": 8192}})

    async def run(self, url, token, stop):
        """A connection that the server drops ends it with an exception."""
        await asyncio.sleep(random.random())
        address = url.replace("http", "ws", 1) + "/v1/worker/socket"
        headers = {"Authorization": f"Bearer {token}"}
        async with connect(address, additional_headers=headers, proxy=None, ping_interval=None) as self.socket:
            await self.socket.send(
                json.dumps({"type": "hello", "name": self.name, "instance": "1", "devices": [DEVICE]})
            )
            listening = asyncio.create_task(self.listen())
            due = time.monotonic() + random.random()  # Real jobs' steps do not fall together.
            while not stop.is_set() or self.unacknowledged:
                await self.socket.send('{"type": "heartbeat"}')
                if self.attempt and not stop.is_set():
                    await self.step()
                due += 1
                await asyncio.sleep(due - time.monotonic())
            listening.cancel()


def run_fleet(count, url, token, stop, results):
    """Until the event `stop`. Puts the steps reported for each job, and the waits for acknowledgement, in `results`."""
    workers = [SimulatedWorker(f"simulated-{number}") for number in range(count)]

    async def run_all():
        await asyncio.gather(*(worker.run(url, token, stop) for worker in workers))

    asyncio.run(run_all())
    steps = {job: step for worker in workers for job, step in worker.steps.items()}
    results.put((steps, [wait for worker in workers for wait in worker.waits]))
