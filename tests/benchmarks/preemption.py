"""A server of high priority beside a job that always has work, with warpshim and without."""

import contextlib
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass

from benchmarks.sharing import SETTLE_SECONDS, WORKER
from rig import needs
from rig.commands import Failure, Words
from rig.jobs import Job, running
from rig.steps import Figure, Step, Trial

MOST_DELAY_MS, MOST_RATIO, LEAST_KEPT = 0.5, 1.02, 0.95
# A latency that is no worse than bare may differ from that by this much, from run to run.
NOISE = 1.05
ALONE_SECONDS = 2.0


@dataclass(frozen=True)
class Request:
    arguments: str
    """Those of the command `requests` that say what one is."""
    count: int
    pause_microseconds: int
    is_long: bool = False


@dataclass(frozen=True)
class Load:
    command: str
    can_be_cut: bool = True


@dataclass(frozen=True)
class Workload:
    """A program that obeys the commands of `worker.cu`, and what to tell it."""

    name: str
    words: Words
    requests: Mapping[str, Request]
    loads: Mapping[str, Load]


@dataclass(frozen=True)
class Served:
    milliseconds: float
    seconds: float
    """That all the requests and their pauses took."""
    work: int
    """That the neighbour did meanwhile."""


class Pair:
    def __init__(self, trial: Trial, server: Job, neighbour: Job) -> None:
        self.scale, self.server, self.neighbour = 0.1 if trial.quick else 1.0, server, neighbour
        for job in (server, neighbour):
            job.send("device 0")
        for job in (server, neighbour):
            job.answer()

    def load(self, load: Load) -> None:
        self.neighbour.tell("rest")
        self.neighbour.tell(load.command)
        time.sleep(2 * SETTLE_SECONDS * self.scale)

    def serve(self, request: Request) -> Served:
        start, before = time.monotonic(), self.neighbour.tell("done")
        numbers = f"{max(int(request.count * self.scale), 2)} {request.pause_microseconds} 99"
        latency = self.server.tell(f"requests {request.arguments} {numbers}") / 1000
        return Served(latency, time.monotonic() - start, self.neighbour.tell("done") - before)

    def rate(self) -> float:
        start, before = time.monotonic(), self.neighbour.tell("done")
        time.sleep(ALONE_SECONDS * max(self.scale, 0.5))
        return (self.neighbour.tell("done") - before) / (time.monotonic() - start)


@dataclass(frozen=True)
class Side:
    """What was measured with warpshim, or without."""

    alone_ms: dict[str, float]
    rates: dict[str, float]
    """Of each load, while the server is idle."""
    beside: dict[tuple[str, str], Served]


def measure(trial: Trial, workload: Workload, directory: str | None) -> Side:
    def start(priority: str) -> Job:
        shim = trial.shim(job=priority, priority=priority, dir=directory) if directory else {}
        return stack.enter_context(running(trial, workload.words, shim))

    side = Side({}, {}, {})
    with contextlib.ExitStack() as stack:
        pair = Pair(trial, start("high"), start("normal"))
        for name, request in workload.requests.items():
            side.alone_ms[name] = pair.serve(request).milliseconds
        for neighbour, load in workload.loads.items():
            pair.load(load)
            side.rates[neighbour] = pair.rate()
            for name, request in workload.requests.items():
                side.beside[name, neighbour] = pair.serve(request)
    return side


def report(trial: Trial, workload: Workload, native: Side, shim: Side) -> None:
    def figure(measure: str, both: list[str], target: str = "", met: bool | None = None) -> None:
        title, where = f"{workload.name}: {measure}", trial.machine.device.kind
        trial.figure(Figure(title, where, both[0], both[1], target, met))

    if not all(native.rates.values()):
        raise Failure(f"a load did no work: {native.rates}")
    for name, request in workload.requests.items():
        figure(f"p99 of {name}, alone", [f"{it.alone_ms[name]:.2f} ms" for it in (native, shim)])
        for neighbour, load in workload.loads.items():
            bare, high = both = [side.beside[name, neighbour] for side in (native, shim)]
            if not load.can_be_cut:
                target, most = "no worse than bare", NOISE * bare.milliseconds
            elif request.is_long:
                target, most = f"{MOST_RATIO} times alone", MOST_RATIO * native.alone_ms[name]
            else:
                target, most = (
                    f"alone plus {MOST_DELAY_MS} ms",
                    MOST_DELAY_MS + native.alone_ms[name],
                )
            latencies = [f"{it.milliseconds:.2f} ms" for it in both]
            figure(f"beside {neighbour}", latencies, target, high.milliseconds <= most)

            # Bare, the neighbour has all the time that the server leaves.
            server_seconds = bare.seconds - bare.work / native.rates[neighbour]
            kept = high.work / native.rates[neighbour] / (high.seconds - server_seconds)
            title = "what that job keeps of the time that is left"
            figure(title, ["100%", f"{kept:.1%}"], f"{LEAST_KEPT:.0%}", kept >= LEAST_KEPT)


def compare(trial: Trial, workload: Workload) -> None:
    with tempfile.TemporaryDirectory(prefix="warpshim-") as directory:
        native, shim = (measure(trial, workload, each) for each in (None, directory))
    report(trial, workload, native, shim)


def sleeping_kernels(trial: Trial) -> None:
    requests = {
        "a request of 100 kernels of 5 µs": Request("5 100", 400, 5000),
        "a request of 25 ms": Request("250 100", 100, 25000, is_long=True),
    }
    loads = {
        "0.2 ms kernels": Load("load eager 200 1000"),
        "50 ms graphs": Load("load nodes 50000 4"),
        "100 ms kernels with PTX": Load("load waves 100000 2"),
        "100 ms kernels that cannot be cut": Load("load eager 100000 2", can_be_cut=False),
    }
    compare(trial, Workload("Preemption", [trial.program(WORKER)], requests, loads))


PREEMPTION = Step(
    "preemption",
    "Latency of a higher priority beside long work, and what that work keeps",
    150,
    sleeping_kernels,
    [WORKER],
    [needs.software_gpu],
)
