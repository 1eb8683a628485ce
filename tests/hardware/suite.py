"""The steps of the hardware check, and the parts that they run in."""

from collections.abc import Callable, Sequence
from functools import partial

from benchmarks import (
    collectives,
    demo,
    device_path,
    many_tasks,
    opaque_launches,
    pooling,
    sharing,
    splitting,
    transfers,
)
from benchmarks import suite as benchmarks
from hardware import (
    cases,
    compare,
    costs,
    detours,
    doctor,
    driver_rules,
    limits,
    peer_memory,
    private_tables,
    python_kernels,
    pytorch,
    questions,
    queued_python,
    random_programs,
    slices,
    suspension,
    versions,
)
from hardware.timetable import Part
from rig import needs
from rig.machine import Program
from rig.steps import Need, Step, Trial

TORCH = [needs.pytorch]
BENCHMARKS = {step.name: step for step in benchmarks.STEPS}
# Reserved for a benchmark that no part names.
BRIEF_SECONDS = 6


def check(
    name: str,
    about: str,
    seconds: float,
    run: Callable[[Trial], None],
    programs: Sequence[Program] = (),
    needs: Sequence[Need] = (),
) -> Step:
    """A step that measures no time, so that it can run beside the compiler."""
    return Step(name, about, seconds, run, programs, needs, timed=False)


def cases_of(name: str, about: str, builds: Sequence[str], at_once: int) -> Step:
    programs = [cases.test_program(build) for build in builds]
    return check(name, about, 40, partial(cases.check_with_a_master, programs, at_once), programs)


# fmt: off
RUNTIME_TABLES = (
    6, check("private-tables", "Does warpshim know the tables that the runtime asks for?", 15,
             private_tables.of_the_runtime, list(private_tables.RUNTIMES.values()))
)
# It comes last, where the time that others have left covers a first import from a cold disk.
LIBRARY_TABLES = (
    18, check("library-tables", "And those that cuBLAS, cuDNN and cuFFT ask for?", 60,
              private_tables.of_the_libraries, needs=TORCH)
)
SAFETY_SLOTS = (
    (6, check("load", "The library and the command load", 10, versions.check_loading)),
    (12, check("doctor", "Does `warpshim doctor` find the machine fit?", 30, doctor.check)),
    (6, check("entry-points", "Is each pointer from cuGetProcAddress an export?", 20,
              questions.entry_points, [questions.ENTRY_POINTS])),
    (6, check("runtime-calls", "Which driver calls does the runtime make?", 15,
              questions.runtime_calls, [questions.RUNTIME_CALLS])),
    (14, check("device-rules", "Do early return, constants and fences hold?", 30,
               questions.device_rules, [questions.DEVICE_RULES])),
    (8, check("driver-rules", "What do queries of default streams cover, and loads wait for?", 20,
              driver_rules.open_questions, [driver_rules.PROBES])),
    (14, check("handshake", "Does the closing handshake hold under stress?", 30,
               questions.handshake, [questions.HANDSHAKE])),
    (10, check("one-queue", "Does all end with one hardware queue?", 25,
               questions.one_queue, [questions.ENDINGS])),
    (10, check("faults", "Does a faulting task give the native error?", 25,
               questions.faults, [questions.ENDINGS])),
    # One at a time, since a switch between processes would do the work of a missing fence.
    (14, cases_of("observers", "Do those who poll see data before its flag?", ["observers"], 1)),
    (16, cases_of("progress", "Does work that waits end beside a master?", ["progress"], 4)),
    (12, cases_of("overruns", "Does an overrun give the native error?", ["overruns"], 4)),
    (10, cases_of("shipped-floats", "Do floats keep the bits of the shipped code?",
                  ["floats", "floats-unfused"], 8)),
    (6, check("detours", "Do plugins and other preloads keep order and limits?", 25,
              detours.check_detours, detours.PROGRAMS)),
    (6, check("all-memory", "Can a program still have all of the memory?", 25,
              questions.all_memory, [questions.ALL_MEMORY])),
    (16, check("random-programs", "Are generated programs right, and do they end?", 50,
               random_programs.check_batches, [random_programs.GENERATOR])),
)
HEADLINE_SLOTS = (
    (20, BENCHMARKS["chain"]),
    (14, BENCHMARKS["round-trip"]),
    (20, Step("compare", "What does `warpshim compare` say of the demo's solver?", 60,
              compare.solver, [demo.HEAT])),
    (24, many_tasks.SPEED),
    (18, transfers.RATES),
)
SECOND_SLOTS = (
    (20, check("limits", "Does every allocator meet a limit, and does nvidia-smi show it?", 40,
               limits.driver_allocators, [limits.HOLDER, limits.QUERY])),
    (12, splitting.PIECE_BY_PIECE),
    (170, check("programs", "Every case of the test programs, with the static runtime", 240,
                partial(cases.check_own_modes, "static"), cases.test_programs("static"),
                [needs.real_gpu])),
    (60, Step("pytorch", "Eager PyTorch is unharmed", 90, pytorch.eager_training, needs=TORCH)),
    (30, check("cupti", "Does any work reach a stream unseen?", 45,
               pytorch.compare_with_cupti, needs=TORCH)),
    (50, check("python-kernels", "CuPy, Numba, Triton and torch.compile go resident", 80,
               python_kernels.check_clients, needs=[python_kernels.any_client])),
    (25, check("limits-pytorch", "Does PyTorch see a limit, and recover from meeting it?", 60,
               limits.pytorch_allocators, needs=TORCH)),
    (20, check("spill", "An allocation continues in host memory", 40,
               peer_memory.spill, [pooling.POOLING])),
    (35, check("spill-pytorch", "PyTorch's allocator spills", 70,
               peer_memory.spill_pytorch, [pooling.POOLING], TORCH)),
    (55, check("swap-pytorch", "PyTorch jobs take turns in memory", 100,
               peer_memory.swap_pytorch, [pooling.POOLING], TORCH)),
    (10, Step("demo", "The demo's solver is mostly resident", 40, demo.run_demo, [demo.HEAT])),
    (12, Step("native-costs", "What do a launch, a graph node and a round trip cost?", 20,
              questions.native_costs, [device_path.LAUNCHES, questions.PING_PONG, costs.PROBES])),
    (40, check("software-gpu-rules", "Does the driver keep the software GPU's rules?", 90,
               driver_rules.software_gpu_rules)),
    (20, check("programs-modes", "The cases in every mode, with the static runtime, as time allows",
               300, partial(cases.check_every_mode, "static"), needs=[needs.real_gpu])),
)
THIRD_SLOTS = (
    (150, Step("pytorch-turns", "Do PyTorch's jobs get the shares that were agreed?", 240,
               pytorch.training_in_turns, needs=TORCH)),
    (15, BENCHMARKS["spread"]),
    *((15, BENCHMARKS[row.name]) for row in device_path.ROWS if not row.should_gain),
    (32, pooling.BANDWIDTH),
    (14, pooling.UNMOVED),
    (35, collectives.DIRECT),
    (60, collectives.TWO_RANKS),
    (25, collectives.COMPARISON),
    (15, splitting.SPEED_UP),
)
QUEUE_SLOTS = (
    (100, Step("queue-python", "Do PyTorch, JAX and CuPy gain from the queue, with the same bits?",
               200, queued_python.check_loops, needs=[queued_python.any_library])),
    *zip((15, 40, 55, 15), opaque_launches.STEPS, strict=True),
)
PREEMPTION_SLOTS = (
    (50, check("slices", "Do slices and segments give the same bits?", 80, slices.check_cases,
               [*slices.CASES, sharing.WORKER])),
    (125, Step("pytorch-serving", "How long does PyTorch's serving wait for its training?", 170,
               pytorch.serving_beside_training, needs=TORCH)),
    (70, Step("suspend-pytorch", "Is PyTorch the same after it is suspended and woken?", 120,
              suspension.check_pytorch, needs=TORCH)),
)
LAST_SLOT = (
    35, check("programs-shared", "The cases in every mode, with the shared runtime, as time allows",
              300, partial(cases.check_every_mode, "shared"))
)
# fmt: on

FIRST_SLOTS = (RUNTIME_TABLES, *SAFETY_SLOTS, *HEADLINE_SLOTS, LIBRARY_TABLES)
LATER_SLOTS = (*SECOND_SLOTS, *THIRD_SLOTS, *QUEUE_SLOTS, *PREEMPTION_SLOTS)
NAMED = [step for _, step in (*FIRST_SLOTS, *LATER_SLOTS)]
BRIEF_SLOTS = [(BRIEF_SECONDS, step) for step in benchmarks.STEPS if step not in NAMED]
PARTS = (
    Part("the safety verdict and the headline ratios", 300, FIRST_SLOTS),
    Part("every test program, Python's libraries, limits and swap", 590, SECOND_SLOTS),
    Part("sharing, NCCL and the other benchmarks", 595, (*THIRD_SLOTS, *BRIEF_SLOTS, LAST_SLOT)),
    Part("the queue", 240, QUEUE_SLOTS),
    Part("preemption and suspension", 270, PREEMPTION_SLOTS),
)
SAFETY = [step for _, step in SAFETY_SLOTS]
HEADLINES = [step for _, step in HEADLINE_SLOTS]
STEPS = [step for part in PARTS for step in part.steps]
