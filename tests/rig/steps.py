"""Steps: named checks or measurements that each have a time limit and cannot stop one another."""

import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import TypeVar

from rig.commands import Failure, Outcome, Variables, Words, execute, kill_running
from rig.machine import CORES, Machine, Program

Item = TypeVar("Item")
Answer = TypeVar("Answer")
Need = Callable[[Machine], str | None]
"""Says why a machine cannot run a step, if it cannot."""

COMMAND_SECONDS = 30
COMPILE_SECONDS = 90
DEBUG_SECONDS = 10
MOST_DEBUG_RUNS = 4


class Status(Enum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    TIMED_OUT = "timed out"
    NOT_REACHED = "not reached"


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Figure:
    """One measure beside its baseline and its target."""

    measure: str
    where: str
    """`GPU`, `this CPU` or `simulation`."""
    baseline: str
    with_shim: str
    target: str = ""
    met: bool | None = None

    @staticmethod
    def unmeasured(measure: str, target: str) -> "Figure":
        """For a benchmark that ran on the software GPU, where its time means nothing."""
        return Figure(measure, "simulation", "ran", "ran", f"{target}; not measured on hardware")


@dataclass(frozen=True)
class Step:
    name: str
    about: str
    seconds: float
    """Its time limit on a GPU."""
    run: Callable[["Trial"], None]
    programs: Sequence[Program] = ()
    """Compiled before any step runs, so that the compiler never disturbs a measurement."""
    needs: Sequence[Need] = ()


@dataclass
class Result:
    step: Step
    status: Status = Status.NOT_REACHED
    seconds: float = 0
    notes: list[str] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    failures: list[tuple[str, str]] = field(default_factory=list)
    """Each failure's message and evidence."""


@dataclass
class Trial:
    """One run of a step, through which it runs commands and records what it finds."""

    machine: Machine
    result: Result
    ends: float
    quick: bool

    @property
    def seconds_left(self) -> float:
        return self.ends - time.monotonic()

    def note(self, line: str) -> None:
        self.result.notes.append(line)

    def figure(self, figure: Figure) -> None:
        self.result.figures.append(figure)

    def shim(self, **settings: str) -> Variables:
        """The variables that preload warpshim; `master="off"` sets `WARPSHIM_MASTER`."""
        named = {f"WARPSHIM_{name.upper()}": value for name, value in settings.items()}
        return {"LD_PRELOAD": str(self.machine.library), **named}

    def program(self, program: Program) -> Path:
        self.machine.compile(program, self._limit(COMPILE_SECONDS))
        return self.machine.path(program)

    def attempt(
        self, words: Words, variables: Variables | None = None, seconds: float = COMMAND_SECONDS
    ) -> Outcome:
        return execute(words, variables or {}, self._limit(seconds))

    def run(
        self, words: Words, variables: Variables | None = None, seconds: float = COMMAND_SECONDS
    ) -> Outcome:
        """Runs a command that must succeed."""
        outcome = self.attempt(words, variables, seconds)
        if outcome.status != 0:
            cause = ", when the step's time ran out" if self.seconds_left <= 0 else ""
            raise Failure(f"{Path(words[0]).name}: {outcome.ending}{cause}", outcome)
        return outcome

    def check_each(
        self, check: Callable[[Item], object], items: Sequence[Item], at_once: int = 1
    ) -> int:
        """Checks every item, whatever happens to the others, and returns how many passed."""

        def passes(item: Item) -> bool:
            try:
                check(item)
            except Failure as failure:
                self.record(failure, f"{item}: ")
            except OutOfTime:
                unreached.append(item)
            else:
                return True
            return False

        unreached: list[Item] = []
        passed = sum(in_parallel(passes, items, at_once))
        if unreached:
            self.note(f"No time was left for {', '.join(map(str, unreached))}.")
            self.result.status = Status.TIMED_OUT
        return passed

    def record(self, failure: Failure, subject: str = "") -> None:
        """Keeps a failure, with a second run of the command at fault for warpshim's debug log."""
        evidence = [outcome.transcript() for outcome in failure.outcomes]
        last = failure.outcomes[-1] if failure.outcomes else None
        if last and "LD_PRELOAD" in last.variables and len(self.result.failures) < MOST_DEBUG_RUNS:
            variables = {**last.variables, "WARPSHIM_LOG": "debug", "RUST_BACKTRACE": "1"}
            # It may outlast the step: a step that hangs needs its log the most.
            again = execute(last.words, variables, DEBUG_SECONDS * self.machine.patience)
            evidence.append(f"Again, with the debug log:\n{again.transcript()}")
        self.result.failures.append((f"{subject}{failure}", "\n\n".join(evidence)))

    def _limit(self, seconds: float) -> float:
        if self.seconds_left <= 0:
            raise OutOfTime
        return min(self.seconds_left, seconds * self.machine.patience)


def in_parallel(
    work: Callable[[Item], Answer], items: Iterable[Item], at_once: int
) -> list[Answer]:
    pool = ThreadPoolExecutor(at_once)
    try:
        return list(pool.map(work, items))
    except KeyboardInterrupt:
        kill_running()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def run_steps(
    machine: Machine, results: Sequence[Result], ends: float, quick: bool
) -> Iterator[Result]:
    """Fills in each result in turn, until the monotonic clock reaches `ends`, and yields it."""
    for result in results:
        if unmet := [reason for need in result.step.needs if (reason := need(machine))]:
            result.status, result.notes = Status.SKIPPED, unmet

    def compile_in_time(program: Program) -> None:
        machine.compile(program, min(ends - time.monotonic(), COMPILE_SECONDS * machine.patience))

    runnable = [result for result in results if result.status != Status.SKIPPED]
    programs = dict.fromkeys(program for result in runnable for program in result.step.programs)
    in_parallel(compile_in_time, programs, CORES)

    for result in results:
        start = time.monotonic()
        if result.status != Status.SKIPPED and start < ends:
            step_ends = min(ends, start + result.step.seconds * machine.patience)
            _run_step(Trial(machine, result, step_ends, quick))
            result.seconds = time.monotonic() - start
        yield result


def _run_step(trial: Trial) -> None:
    result = trial.result
    try:
        result.step.run(trial)
    except Failure as failure:
        trial.record(failure)
    except OutOfTime:
        result.status = Status.TIMED_OUT
    except Exception as error:
        result.failures.append((f"the step itself broke: {error!r}", traceback.format_exc()))
    if result.failures:
        result.status = Status.FAILED
    elif result.status != Status.TIMED_OUT:
        result.status = Status.PASSED
