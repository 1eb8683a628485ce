"""Pagoda's workloads: thousands of small tasks, with their copies, over 32 streams."""

from collections.abc import Mapping, Sequence
from statistics import geometric_mean, median

from benchmarks.device_path import CLOCK_SECONDS
from benchmarks.warm_up import run_warm
from rig.commands import Failure, Outcome, Words
from rig.machine import Program
from rig.steps import Figure, Step, Trial

PAGODA = Program("pagoda", "benchmarks/pagoda/pagoda.cu", ("-O2",))
EVERY_QUEUE = {"CUDA_DEVICE_MAX_CONNECTIONS": "32"}
TASKS = 32768
REPEATS = 3
COMPILE_SECONDS = 2.5
LEAST_GAIN, LEAST_MEAN_GAIN = 0.97, 2.5


def field(outcome: Outcome, name: str) -> dict[str, float]:
    return {workload: each[name] for workload, each in outcome.result()["workloads"].items()}


def compare_bits(without: Outcome, with_shim: Outcome) -> None:
    if field(without, "digest") != field(with_shim, "digest"):
        raise Failure("the results differ", without, with_shim)


def figures(
    native: Sequence[Mapping[str, float]], shim: Sequence[Mapping[str, float]]
) -> list[Figure]:
    """From each repeat's seconds by workload."""
    rows, gains = [], []
    for name in native[0]:
        before, after = (median(repeat[name] for repeat in side) for side in (native, shim))
        gains.append(before / after)
        rows.append(
            Figure(
                f"Pagoda's workloads: {name}",
                "GPU",
                f"{before * 1e3:.0f} ms",
                f"{after * 1e3:.0f} ms ({gains[-1]:.2f} times as fast)",
                f"{LEAST_GAIN} times as fast",
                gains[-1] >= LEAST_GAIN,
            )
        )
    mean = geometric_mean(gains)
    gain, target = (f"{value:.2f} times as fast" for value in (mean, LEAST_MEAN_GAIN))
    title = "Pagoda's workloads: geometric mean"
    return [*rows, Figure(title, "GPU", "", gain, target, mean >= LEAST_MEAN_GAIN)]


def time_workloads(trial: Trial) -> None:
    program = trial.program(PAGODA)
    if trial.machine.device.simulated:
        words: Words = [program, "8", "0"]
        compare_bits(
            trial.run(words, EVERY_QUEUE), trial.run(words, {**EVERY_QUEUE, **trial.shim()})
        )
        trial.figure(Figure.unmeasured("Pagoda's workloads", f"{LEAST_MEAN_GAIN} times as fast"))
        return
    native, shim = [], []
    words = [program, str(TASKS)]
    for _ in range(1 if trial.quick else REPEATS):
        without = trial.run([*words, str(CLOCK_SECONDS)], EVERY_QUEUE)
        with_shim = run_warm(trial, words, {**EVERY_QUEUE, **trial.shim()}, COMPILE_SECONDS)
        compare_bits(without, with_shim)
        native.append(field(without, "seconds"))
        shim.append(field(with_shim, "seconds"))
    for row in figures(native, shim):
        trial.figure(row)
    trial.note(f"warpshim's last report: {with_shim.counters()}")


SPEED = Step("pagoda", "Pagoda's workloads, timed", 75, time_workloads, [PAGODA])
