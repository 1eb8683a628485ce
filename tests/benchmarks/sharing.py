"""Jobs that take turns on a GPU, beside the same jobs without warpshim."""

import contextlib
import signal
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from rig import needs
from rig.commands import Failure, Words
from rig.jobs import Job, running
from rig.machine import Program
from rig.steps import Figure, Step, Trial

WORKER = Program("worker", "programs/sharing/worker.cu", ("-lcuda", "-lpthread"))
SHARE_SECONDS, ALONE_SECONDS, SETTLE_SECONDS, RELEARNING_SECONDS = 5.0, 4.0, 0.5, 1.5
MOST_POINTS, LEAST_TOTAL, MOST_COST = 3, 0.97, 0.002
MOST_RESUME_MS = {signal.SIGSTOP: 100, signal.SIGKILL: 100}
# Each job's weight and load.
MIXES = (
    ((1, "graphs"), (3, "short")),
    ((1, "short"), (3, "long")),
    ((1, "long"), (2, "graphs"), (5, "short")),
)


@dataclass(frozen=True)
class Workload:
    """A program that obeys the commands of `worker.cu`, and what to tell it."""

    name: str
    words: Words
    loads: dict[str, str]
    """The commands that start `short`, `long`, `graphs` and `phases`."""


@dataclass
class Side:
    """What was measured with warpshim, or without."""

    alone: dict[str, float] = field(default_factory=dict)
    mixes: list[list[float]] = field(default_factory=list)
    phases: list[float] = field(default_factory=list)
    resume_ms: dict[signal.Signals, float] = field(default_factory=dict)


class Jobs:
    """Up to three jobs, whose terms change between measurements, since PyTorch is slow to start."""

    def __init__(self, trial: Trial, workload: Workload, directory: str | None) -> None:
        self.trial, self.workload, self.directory = trial, workload, directory
        self.scale = 0.1 if trial.quick else 1.0
        self.all: list[Job] = []

    def start(self, stack: contextlib.ExitStack, count: int) -> None:
        for _ in range(count):
            name = f"job-{len(self.all)}"
            shim = self.trial.shim(job=name, dir=self.directory or "", share="on")
            variables = shim if self.directory else {}
            self.all.append(
                stack.enter_context(running(self.trial, self.workload.words, variables))
            )
            self.all[-1].send("device 0")
        for job in self.all[-count:]:
            job.answer()

    def set(self, index: int, weight: int = 1, priority: str = "normal") -> None:
        if self.directory:
            terms = ["--weight", str(weight), "--priority", priority]
            words: Words = [self.trial.machine.command, "set", f"job-{index}", *terms]
            self.trial.run(words, {"WARPSHIM_DIR": self.directory})

    def load(self, loads: Sequence[str], first: int = 0) -> None:
        """Ends what the jobs were doing, and gives them these loads."""
        for job in self.all:
            job.send("rest")
        for job in self.all:
            job.answer()
        for job, load in zip(self.all[first:], loads, strict=False):
            job.tell(self.workload.loads[load])
        time.sleep(SETTLE_SECONDS * self.scale)

    def rates(
        self, loads: Sequence[str], seconds: float, weights: Sequence[int] = ()
    ) -> list[float]:
        self.load(loads)
        if weights:
            # A job's kernel has just changed its length, which overfills one turn.
            time.sleep(RELEARNING_SECONDS * self.scale)
        for index, weight in enumerate(weights):
            self.set(index, weight)
        jobs = self.all[: len(loads)]
        start, before = time.monotonic(), [job.tell("done") for job in jobs]
        time.sleep(seconds * self.scale)
        end, after = time.monotonic(), [job.tell("done") for job in jobs]
        return [(b - a) / (end - start) for a, b in zip(before, after, strict=True)]

    def resume_ms(self, victim: int, number: signal.Signals) -> float:
        """The longest that the first job stands still, when one that outranks it is signalled."""
        self.set(0)
        self.set(victim, priority="high")
        self.load(["short"], first=victim)
        survivor = self.all[0]
        survivor.tell(self.workload.loads["short"])
        time.sleep(SETTLE_SECONDS)
        self.all[victim].signal(number)
        start = moved_at = time.monotonic()
        done, longest = survivor.tell("done"), 0.0
        while (now := time.monotonic()) < start + 0.8:
            longest = max(longest, now - moved_at)
            if (latest := survivor.tell("done")) != done:
                done, moved_at = latest, now
            time.sleep(0.001)
        self.all[victim].signal(signal.SIGCONT)
        return longest * 1000


def measure(jobs: Jobs) -> Side:
    side = Side()
    with contextlib.ExitStack() as stack:
        jobs.start(stack, 1)
        for load in ("short", "long", "graphs", "phases"):
            [side.alone[load]] = jobs.rates([load], ALONE_SECONDS)

        jobs.start(stack, 2)
        side.phases = jobs.rates(["phases"] * 2, ALONE_SECONDS)
        for mix in MIXES:
            weights, loads = zip(*mix, strict=True)
            side.mixes.append(jobs.rates(loads, SHARE_SECONDS, weights))

        side.resume_ms = {number: jobs.resume_ms(2, number) for number in MOST_RESUME_MS}
    return side


def report(trial: Trial, name: str, native: Side, shim: Side) -> None:
    def figure(
        measure: str, both: Sequence[str], target: str = "", met: bool | None = None
    ) -> None:
        where = trial.machine.device.kind
        trial.figure(Figure(f"{name}: {measure}", where, both[0], both[1], target, met))

    def total(measure: str, parts: list[list[float]]) -> None:
        both = [f"{sum(each):.1%}" for each in parts]
        figure(measure, both, f"{LEAST_TOTAL:.0%}", sum(parts[1]) >= LEAST_TOTAL)

    sides = (native, shim)
    if not all(native.alone.values()):
        raise Failure(f"a load did no work: {native.alone}")
    for index, mix in enumerate(MIXES):
        weights, loads = zip(*mix, strict=True)
        # Each job's work, as the part of the time that it would take alone and without warpshim.
        parts = [
            [rate / native.alone[load] for rate, load in zip(side.mixes[index], loads, strict=True)]
            for side in sides
        ]
        shares = [[100 * part / (sum(each) or 1) for part in each] for each in parts]
        error = max(
            abs(s - 100 * w / sum(weights)) for s, w in zip(shares[1], weights, strict=True)
        )
        title = f"weights {':'.join(map(str, weights))} for {', '.join(loads)}"
        both = [":".join(f"{share:.1f}" for share in each) for each in shares]
        figure(title, both, f"within {MOST_POINTS} points", error <= MOST_POINTS)
        total("their total throughput", parts)
    phases = [[rate / native.alone["phases"] / 2 for rate in side.phases] for side in sides]
    total("throughput of two jobs with CPU and GPU phases", phases)

    kept = shim.alone["short"] / native.alone["short"]
    figure("throughput alone", ["100%", f"{kept:.2%}"], "over 99.8%", kept > 1 - MOST_COST)
    for number, most in MOST_RESUME_MS.items():
        both = [f"{side.resume_ms[number]:.0f} ms" for side in sides]
        figure(f"pause after {number.name}", both, f"{most} ms", shim.resume_ms[number] <= most)


def compare(trial: Trial, workload: Workload) -> None:
    with tempfile.TemporaryDirectory(prefix="warpshim-") as directory:
        native, shim = (measure(Jobs(trial, workload, each)) for each in (None, directory))
    report(trial, workload.name, native, shim)


def sleeping_kernels(trial: Trial) -> None:
    loads = {
        "short": "load eager 200 1000",
        "long": "load eager 50000 4",
        "graphs": "load graph 50000 4",
        "phases": "load phases 1000 20",
    }
    compare(trial, Workload("Sharing", [trial.program(WORKER)], loads))


TURNS = Step(
    "turns",
    "Shares and throughput of jobs that take turns",
    150,
    sleeping_kernels,
    [WORKER],
    [needs.software_gpu],
)
