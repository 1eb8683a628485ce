"""The rate and bandwidth of copies from many threads."""

from collections.abc import Mapping
from statistics import median

from benchmarks.device_path import CLOCK_SECONDS
from rig.commands import Outcome, Words
from rig.machine import Program
from rig.steps import Figure, Step, Trial

MESSAGES = Program("messages", "benchmarks/messages.cu", ("-O2", "-lpthread"))
REPEATS = 3
COMPILE_SECONDS = 1.5
THREADS, SMALL_BYTES, LEAST_GAIN = 8, 8, 4

Rates = Mapping[tuple[str, int, int], float]
"""Messages a second by direction, threads and bytes."""


def median_rates(repeats: list[Outcome]) -> Rates:
    points = zip(*(outcome.result()["points"] for outcome in repeats), strict=True)
    return {tuple(same[0][:3]): median(each[3] for each in same) for same in points}


def report_rates(trial: Trial, native: Rates, shim: Rates) -> None:
    for (direction, threads, size), before in native.items():
        after = shim[direction, threads, size]
        without, with_shim = (
            f"{rate / 1e6:.3f} M/s, {rate * size / 1e9:.3f} GB/s" for rate in (before, after)
        )
        title = f"Messages: {direction}, {size} bytes, {threads} threads"
        with_shim += f" ({after / before:.2f} times)"
        trial.note(f"{title}: {without} natively, {with_shim} with warpshim.")
        if (threads, size) == (THREADS, SMALL_BYTES):
            met = after >= LEAST_GAIN * before
            trial.figure(Figure(title, "GPU", without, with_shim, f"{LEAST_GAIN} times", met))


def time_messages(trial: Trial) -> None:
    program = trial.program(MESSAGES)
    if trial.machine.device.simulated:
        for variables in ({}, trial.shim()):
            trial.run([program, "2", "2", "0", "0"], variables)
        title = f"Small copies from {THREADS} threads"
        trial.figure(Figure.unmeasured(title, f"{LEAST_GAIN} times the rate"))
        return
    words: Words = [program, str(THREADS), "64", "0.015"]
    native, shim = [], []
    for _ in range(1 if trial.quick else REPEATS):
        native.append(trial.run([*words, str(CLOCK_SECONDS)]))
        shim.append(trial.run([*words, str(COMPILE_SECONDS)], trial.shim()))
    report_rates(trial, median_rates(native), median_rates(shim))
    trial.note(f"warpshim's last report: {shim[-1].counters()}")


RATES = Step("messages", "Copy rates by direction, threads and size", 50, time_messages, [MESSAGES])
