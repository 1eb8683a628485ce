"""PyTorch is suspended by hand and woken by a request, beside the driver's own checkpoints."""

import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass

from hardware.python import workload
from rig.commands import Failure, Words
from rig.jobs import running
from rig.steps import Figure, Trial

MIB, SIMULATED_MIB = 8 * 1024, 16
MOST_WAKING = 1.1


@dataclass(frozen=True)
class Interlude:
    """Two requests' answers, and the seconds to leave the GPU between them and to come back."""

    answers: list[int]
    leaving: float
    returning: float


def seconds_of(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def by_the_driver(trial: Trial, server: Words) -> Interlude:
    with running(trial, server, {}) as job:
        first = job.tell("request")
        leaving, returning = job.tell("checkpoint") / 1e6, job.tell("restore") / 1e6
        return Interlude([first, job.tell("request")], leaving, returning)


def state_of(trial: Trial, directory: str) -> str:
    status = trial.run([trial.machine.command, "status", "--json", "--dir", directory])
    return " ".join(
        job["state"] for gpu in json.loads(status.stdout)["gpus"] for job in gpu["jobs"]
    )


def by_hand(trial: Trial, server: Words, directory: str) -> Interlude:
    def command(verb: str) -> float:
        return seconds_of(
            lambda: trial.run([trial.machine.command, verb, "it", "--dir", directory])
        )

    with running(trial, server, trial.shim(job="it", dir=directory)) as job:
        first, leaving = job.tell("request"), command("suspend")
        job.send("request")
        if (state := state_of(trial, directory)) != "suspended":
            raise Failure(f"a suspended job is shown as {state}")
        returning = command("resume")
        return Interlude([first, job.answer()], leaving, returning)


def by_a_request(trial: Trial, server: Words, directory: str) -> Interlude:
    with running(trial, server, trial.shim(job="it", dir=directory, suspend_after="2s")) as job:
        answers = [job.tell("request")]
        while state_of(trial, directory) != "asleep":
            pass
        waking = seconds_of(lambda: answers.append(job.tell("request")))
        return Interlude(answers, 0, waking - seconds_of(lambda: job.tell("request")))


def check_pytorch(trial: Trial) -> None:
    simulated = trial.machine.device.simulated
    server = workload(trial, "torch_sleeper.py", str(SIMULATED_MIB if simulated else MIB))
    bare = by_the_driver(trial, server)
    with tempfile.TemporaryDirectory(prefix="warpshim-") as directory:
        hand, woken = by_hand(trial, server, directory), by_a_request(trial, server, directory)
    if not bare.answers == hand.answers == woken.answers:
        raise Failure(f"the answers differ: {bare.answers}, {hand.answers} and {woken.answers}")
    for measure, baseline, ours, most, target in (
        ("Suspend", bare.leaving, hand.leaving, 1, "no slower"),
        ("Resume", bare.returning, hand.returning, 1, "no slower"),
        ("First call after waking", bare.returning, woken.returning, MOST_WAKING, "within 10%"),
    ):
        times = f"{baseline:.2f} s", f"{ours:.2f} s"
        measured = Figure(measure, "GPU", *times, target, ours <= most * baseline)
        trial.figure(Figure.unmeasured(measure, target) if simulated else measured)
