"""The kernels of collectives, and replaced calls on NVIDIA's NCCL: are they right, and how fast."""

import importlib.util
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from rig import needs
from rig.commands import Failure, Outcome, Variables, Words
from rig.machine import TESTS, Machine, Program
from rig.steps import Figure, Status, Step, Trial

KERNELS = Program(
    "collective_kernels", "benchmarks/collective_kernels.cpp", ("-O2", "-cudart", "none", "-lcuda")
)
PTX = TESTS.parent / "kernels/generated/collectives.ptx"
LEAST_SHARE = 0.8
MOST_RANKS = 8
FORCED = ("ring", "k-ring", "bruck", "multiplying", "permuted", "scatter-gather", "hierarchical")
MOST_LOSS = 0.02
START_MILLISECONDS = 100
SMALL_BYTES, SMALL_MICROSECONDS = 64 << 10, 5
# NCCL refuses two ranks on one GPU of one host. As two hosts they talk over the loopback interface.
AS_TWO_HOSTS = {
    "TEST_RANK_0": "NCCL_HOSTID=another",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
}


Times = dict[int, tuple[float, float]]
"""By size, the microseconds of NCCL's call and of ours."""


class Case(NamedTuple):
    source: str
    name: str
    choice: str


DIRECT_CASES = (
    Case("direct.cu", "small_sizes", "direct"),
    Case("graphs.cu", "captured_once_replayed_thrice", "direct"),
    Case("graphs.cu", "replays_and_eager_calls_in_three_streams", "direct"),
    *(Case("direct.cu", name, "direct") for name in ("averages", "a_slow_rank", "large_sizes")),
    Case("direct.cu", "a_killed_rank", "direct"),
)
SCHEDULE_CASES = (
    Case("results.cu", "types_and_operations", "multiplying"),
    Case("groups.cpp", "only_one_rank_groups", "ring"),
    Case("graphs.cu", "captured_once_replayed_thrice", "ring"),
    Case("communicators.cpp", "aborted_by_a_watchdog", "ring"),
    Case("communicators.cpp", "aborted_on_its_own_gpu", "ring"),
    *(Case("results.cu", "sizes", choice) for choice in ("auto", *FORCED)),
)


@dataclass(frozen=True)
class Nccl:
    headers: Path
    library: Path

    def program(self, source: str) -> Program:
        paths = ("-I", str(self.headers), "-L", str(self.library.parent))
        flags = ("-std=c++17", "-O1", *paths, f"-l:{self.library.name}", "-lcuda", "-lpthread")
        return Program(Path(source).stem, source, flags)

    def variables(self, machine: Machine, ranks: int) -> Variables:
        # The software GPU brings a library of its own.
        path = {} if machine.device.simulated else {"LD_LIBRARY_PATH": self.search_path()}
        sharing = AS_TWO_HOSTS if machine.device.count < ranks else {}
        return {"TEST_RANKS": str(ranks), **path, **sharing}

    def search_path(self) -> str:
        return os.pathsep.join(
            filter(None, [str(self.library.parent), os.getenv("LD_LIBRARY_PATH")])
        )


def find_nccl(machine: Machine) -> Nccl | None:
    """In the toolkit, the system, or the wheel that PyTorch depends on."""
    wheels = importlib.util.find_spec("nvidia")
    places = (wheels and wheels.submodule_search_locations) or []
    roots = [machine.nvcc.resolve().parents[1], Path("/usr"), *(Path(it, "nccl") for it in places)]
    candidates = (
        Nccl(root / "include", root / folder / "libnccl.so.2")
        for root in roots
        for folder in ("lib", "lib64", "lib/x86_64-linux-gnu")
    )
    return next(
        (it for it in candidates if it.library.exists() and (it.headers / "nccl.h").exists()), None
    )


def has_nccl(machine: Machine) -> str | None:
    return None if find_nccl(machine) else "No NCCL with its header was found."


def time_kernels(trial: Trial) -> None:
    simulated = trial.machine.device.simulated
    size, repeats = (1 << 16, 1) if simulated else (512 << 20, 10)
    rates = trial.run([trial.program(KERNELS), PTX, str(size), str(repeats)]).result()
    copy = rates.pop("copy")
    target = f"{LEAST_SHARE:.0%} of a copy"
    if simulated:
        trial.figure(Figure.unmeasured("Permutation and reduction kernels", target))
        return
    for name, rate in rates.items():
        ours = f"{rate / 1e9:.0f} GB/s ({rate / copy:.0%})"
        met = rate >= LEAST_SHARE * copy
        trial.figure(Figure(f"Kernel: {name}", "GPU", f"{copy / 1e9:.0f} GB/s", ours, target, met))


def run_replaced(trial: Trial, words: Words, variables: Variables, choice: str) -> Outcome:
    outcome = trial.run(words, {**variables, **trial.shim(collectives=choice, summary="1")})
    # Each rank is a process of its own, and prints its own summary.
    if choice != "auto" and "collectives that were replaced" not in outcome.stderr:
        raise Failure("no collective was replaced", outcome)
    return outcome


def check_two_ranks(cases: Sequence[Case], trial: Trial) -> None:
    nccl = find_nccl(trial.machine)
    assert nccl
    variables = nccl.variables(trial.machine, 2)

    def words(case: Case) -> Words:
        return [trial.program(nccl.program(f"programs/collectives/{case.source}")), case.name]

    plain = trial.attempt(words(cases[0]), variables)
    if plain.status != 0:
        trial.note(f"NCCL cannot run two ranks here even without warpshim: {plain.ending}.")
        trial.result.status = Status.SKIPPED
        return

    def check(case: Case) -> None:
        run_replaced(trial, words(case), variables, case.choice)

    cases = cases[: 2 if trial.quick else None]
    trial.note(f"{trial.check_each(check, cases)} of {len(cases)} cases pass.")


def compare_with_nccl(trial: Trial) -> None:
    nccl = find_nccl(trial.machine)
    assert nccl
    device = trial.machine.device
    ranks = min(device.count, MOST_RANKS)
    size, repeats = (4096, 1) if device.simulated else (256 << 20, 10)
    variables = {
        **nccl.variables(trial.machine, ranks),
        "TEST_BYTES": str(size),
        "TEST_REPEATS": str(repeats),
    }
    program = trial.program(nccl.program("benchmarks/collective_times.cpp"))
    trial.figure(second_start(trial, program, variables))
    words: Words = [program, "times"]
    native = trial.run(words, variables).result()

    def compare(choice: str) -> None:
        for collective, ours in run_replaced(trial, words, variables, choice).result().items():
            title = f"{collective} on {ranks} GPUs, {choice}"
            if device.simulated:
                trial.figure(Figure.unmeasured(title, "a comparison with NCCL"))
                continue
            times = {int(size): (native[collective][size], time) for size, time in ours.items()}
            trial.note(
                f"{title}, in µs by NCCL and with warpshim: "
                + "; ".join(f"{size} bytes {a:.1f}, {b:.1f}" for size, (a, b) in times.items())
            )
            trial.figure(gain(title, times, choice))
            if (collective, choice) == ("Allreduce in a graph", "direct"):
                trial.figure(latency(title, times, ranks))

    choices = ["direct", "auto", "multiplying", "hierarchical"]
    trial.check_each(compare, choices[: 2 if trial.quick else None])


def second_start(trial: Trial, program: Path, variables: Variables) -> Figure:
    def milliseconds(shim: Variables) -> float:
        outcome = trial.run([program, "start"], {**variables, **shim})
        return float(outcome.result()["milliseconds"])

    runs = range(1 if trial.quick else 3)
    with TemporaryDirectory() as cache:
        shim = trial.shim(collectives="auto", cache=cache)
        first = milliseconds(shim)
        bare, later = (median(milliseconds(it) for _ in runs) for it in ({}, shim))
    simulated = trial.machine.device.simulated
    return Figure(
        "Making a communicator under auto, from the cache",
        "simulation" if simulated else "GPU",
        f"{bare:.0f} ms",
        f"{later:.0f} ms ({first:.0f} ms at first)",
        f"{START_MILLISECONDS} ms more",
        None if simulated else later - bare < START_MILLISECONDS,
    )


def gain(title: str, times: Times, choice: str) -> Figure:
    gains = [nccls / ours for nccls, ours in times.values()]
    ours = f"{geometric_mean(gains):.2f} times as fast ({min(gains):.2f} to {max(gains):.2f})"
    if choice != "auto":
        return Figure(title, "GPU", "NCCL's own", ours)
    target, met = f"never over {MOST_LOSS:.0%} slower", min(gains) * (1 + MOST_LOSS) >= 1
    return Figure(title, "GPU", "NCCL's own", ours, target, met)


def latency(title: str, times: Times, ranks: int) -> Figure:
    small = [pair for size, pair in times.items() if size <= SMALL_BYTES]
    nccls, ours = map(max, zip(*small, strict=True))
    title, target = f"{title}, up to 64 KiB", f"{SMALL_MICROSECONDS} µs on {MOST_RANKS} GPUs"
    met = ours <= SMALL_MICROSECONDS if ranks == MOST_RANKS else None
    return Figure(title, "GPU", f"{nccls:.1f} µs", f"{ours:.1f} µs", target, met)


BANDWIDTH = Step(
    "collective-kernels",
    "The permutation and reduction kernels against a copy",
    20,
    time_kernels,
    [KERNELS],
)
DIRECT = Step(
    "direct",
    "Collectives in one kernel give right results beside NCCL",
    70,
    partial(check_two_ranks, DIRECT_CASES),
    needs=[has_nccl],
)
TWO_RANKS = Step(
    "nccl",
    "Schedules give right results on NCCL",
    90,
    partial(check_two_ranks, SCHEDULE_CASES),
    needs=[has_nccl],
)
COMPARISON = Step(
    "nccl-speed",
    "Replaced collectives against NCCL's own",
    90,
    compare_with_nccl,
    needs=[has_nccl, needs.several_gpus],
)
