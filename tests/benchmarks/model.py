"""Runs a benchmark on the software GPU's model of time, which docs/internals/model.md describes."""

from dataclasses import dataclass, replace

from rig.commands import Failure, Outcome, Variables, Words
from rig.machine import TESTS, Program
from rig.steps import Figure, Trial

H100 = {"SOFTGPU_SMS": "132"}
CLOCK = ("-include", str(TESTS / "benchmarks/modelled_clock.h"), "-ldl")
# As a warm-up's length, it asks for one pass.
ONE_PASS = "0.000001"
LEAST_RESIDENT = 0.95


def on_the_model(program: Program) -> Program:
    flags = (*program.flags, *CLOCK)
    return replace(program, name=f"{program.name}-modelled", flags=flags, for_this_gpu=True)


def run_native(trial: Trial, words: Words, variables: Variables | None = None) -> Outcome:
    return trial.run([*words, ONE_PASS], {**H100, **(variables or {})})


def run_resident(trial: Trial, words: Words, variables: Variables | None = None) -> Outcome:
    """With the master forced on: the figure is the master's, whatever `auto` would make of it."""
    outcome = run_native(trial, words, {**(variables or {}), **trial.shim(master="always")})
    counters = outcome.counters()
    resident, native = counters["launches.resident"], counters["launches.native"]
    if resident < LEAST_RESIDENT * (resident + native) or not resident:
        raise Failure(f"only {resident} launches were resident, and {native} native", outcome)
    return outcome


@dataclass(frozen=True)
class Times:
    """Modelled microseconds for the same work, done in three ways."""

    stream: float
    graph: float
    resident: float

    def figure(self, title: str, target: str) -> Figure:
        """It has no verdict, since a model meets no target."""
        gains = f"{self.stream / self.resident:.2f} times a stream, "
        gains += f"{self.graph / self.resident:.2f} times a graph"
        baseline = f"{self.stream:.2f} us ({self.graph:.2f} us as a graph)"
        with_shim = f"{self.resident:.2f} us ({gains})"
        return Figure(title, "model", baseline, with_shim, f"{target}; not measured on hardware")
