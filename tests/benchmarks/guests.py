"""Many streams on one master: what is resident, how posting scales, and the memory it pins."""

from benchmarks.host_path import CLIENT_FLAGS, WITH_PTX
from benchmarks.many_tasks import EVERY_QUEUE, PAGODA, TASKS, compare_bits
from rig.commands import Failure, Words
from rig.machine import CORES, Machine, Program
from rig.steps import Figure, Step, Trial

POSTING = Program("posting", "benchmarks/posting.cpp", CLIENT_FLAGS)
PINNED = Program("pinned", "benchmarks/pinned.cpp", CLIENT_FLAGS)
LEAST_SCALING = 1.8
MOST_PINNED_MEBIBYTES = 32
LEAST_RESIDENT = 0.95
SIMULATED_TASKS = 64


def check_residency(trial: Trial) -> None:
    tasks = SIMULATED_TASKS if trial.machine.device.simulated else TASKS // 8
    words: Words = [trial.program(PAGODA), str(tasks), "0"]
    outcome = trial.run(words, {**EVERY_QUEUE, **trial.shim(master="always")})
    compare_bits(trial.run(words, EVERY_QUEUE), outcome)
    counters = outcome.counters()
    shares = [counters.resident_share(kind) for kind in ("launches", "copies")]
    trial.figure(
        Figure(
            "Pagoda's workloads with `always`: launches and copies that are resident",
            trial.machine.device.kind,
            "",
            " and ".join(f"{share:.1%}" for share in shares),
            f"{LEAST_RESIDENT:.0%}",
            min(shares) >= LEAST_RESIDENT,
        )
    )
    if min(shares) < LEAST_RESIDENT or counters["seal_reasons.copy"]:
        raise Failure("too little was resident, or a copy sealed the master", outcome)


def time_posting(trial: Trial) -> None:
    bursts = 3 if trial.quick else 60
    for posts, table in (("launches", "launches"), ("puts", "copies")):
        words: Words = [trial.program(POSTING), posts, trial.program(WITH_PTX), str(bursts)]
        outcome = trial.run(words, trial.shim(master="always"))
        # A stream's first posts may be native, until it has joined.
        resident = outcome.counters().resident_share(table)
        if resident < 0.5:
            raise Failure(f"most of the {posts} were native", outcome)
        alone, together = (outcome.result()[f"{key}_nanoseconds"] for key in ("alone", "together"))
        trial.note(f"{posts}: {alone:.0f} ns each from one thread; {resident:.1%} were resident.")
        trial.figure(
            Figure(
                f"Two threads posting {posts}, against one",
                "this CPU",
                "",
                f"{alone / together:.2f} times the rate",
                f"{LEAST_SCALING} times",
                alone / together >= LEAST_SCALING,
            )
        )


def pinned_memory(trial: Trial) -> None:
    # Enough to overfill any staging area that meets the target, where a GPU makes that quick.
    rounds = 1 if trial.machine.device.simulated and trial.quick else 8
    words: Words = [trial.program(PINNED), trial.program(WITH_PTX), str(rounds)]
    without, with_shim = trial.run(words), trial.run(words, trial.shim(master="always"))
    baseline = without.result()["pinned_bytes"] / 2**20
    added = with_shim.result()["pinned_bytes"] / 2**20 - baseline
    if not with_shim.counters()["copies.resident"] or added <= 0:
        raise Failure("no copy was resident, or the master's memory was not found", with_shim)
    trial.figure(
        Figure(
            "Pinned memory for a context with 128 busy streams",
            trial.machine.device.kind,
            f"{baseline:.1f} MiB",
            f"{added:.1f} MiB more",
            f"{MOST_PINNED_MEBIBYTES} MiB more",
            added < MOST_PINNED_MEBIBYTES,
        )
    )


def two_cores(_: Machine) -> str | None:
    return None if CORES >= 2 else "It needs two cores."


RESIDENCY = Step(
    "pagoda-resident",
    "Pagoda's workloads and their copies are tasks",
    40,
    check_residency,
    [PAGODA],
)
POSTING_RATE = Step(
    "posting",
    "How posting scales from one thread to two",
    30,
    time_posting,
    [POSTING, WITH_PTX],
    [two_cores],
)
PINNED_MEMORY = Step(
    "pinned-memory", "Memory that warpshim pins", 30, pinned_memory, [PINNED, WITH_PTX]
)
