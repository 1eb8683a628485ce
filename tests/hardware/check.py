"""Checks warpshim on this machine's GPU, in five parts of one command each.

The first gives the safety verdict and the headline ratios within five minutes. The others take
under ten minutes each. A step that fails or hangs does not stop the rest.
"""

import argparse
import contextlib
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from hardware import harness, versions
from hardware.document import document, summary
from hardware.results import Origin, Results, replace_text
from hardware.suite import HEADLINES, PARTS, STEPS
from hardware.timetable import Part
from rig import cli, report
from rig.commands import Failure
from rig.device import open_device
from rig.machine import PRODUCT_FILES, TESTS, Machine, find_nvcc, open_machine
from rig.runner import run_steps
from rig.steps import Result

# For steps that are named. It ends a run within eight minutes.
DEADLINE_SECONDS = 450


def parser(description: str | None = __doc__) -> argparse.ArgumentParser:
    parser = cli.step_parser(description, STEPS, "those of --part")
    parser.add_argument(
        "--part",
        choices=[*(str(number) for number, _ in enumerate(PARTS, 1)), "all"],
        help="; ".join(f"{number}: {part.about}" for number, part in enumerate(PARTS, 1))
        + " (default: 1, or with --deadline all)",
    )
    parser.add_argument(
        "--report",
        type=Path,
        default=Path("gpu-check.md"),
        metavar="FILE",
        help="the report, which gets its results beside it as .json (default: %(default)s)",
    )
    parser.add_argument(
        "--deadline",
        type=seconds,
        metavar="SECONDS",
        help=f"stop after this long (default: a part's time, or {DEADLINE_SECONDS} for steps)",
    )
    parser.add_argument("--nvcc", type=Path, metavar="FILE", help="the compiler to use")
    return parser


def seconds(text: str) -> float:
    if not float(text) > 0:
        raise ValueError(text)
    return float(text)


def parse(description: str | None = __doc__) -> argparse.Namespace:
    arguments = parser(description)
    options = arguments.parse_args()
    if options.steps and options.part:
        arguments.error("name steps or a part, not both")
    if options.report.suffix == ".json":
        arguments.error("the report is Markdown, and its results go beside it as .json")
    return options


def chosen_parts(options: argparse.Namespace) -> Sequence[Part]:
    part = options.part or ("all" if options.deadline else "1")
    return [] if options.steps else PARTS if part == "all" else [PARTS[int(part) - 1]]


def run(
    machine: Machine, options: argparse.Namespace, results: Sequence[Result], start: float
) -> Iterator[Result]:
    ends = start + (options.deadline or math.inf)
    if options.steps:
        ends = start + (options.deadline or DEADLINE_SECONDS * machine.time_scale)
        yield from run_steps(machine, results, ends, options.quick)
    for part in chosen_parts(options):
        due = part.due(start, machine.time_scale)
        own = [result for result in results if result.step.name in due]
        yield from run_steps(machine, own, ends, options.quick, due)
        start = time.monotonic()


def earlier_results(path: Path, origin: Origin) -> list[Result]:
    """What other runs of this build on this kind of GPU have left at `path`."""
    with contextlib.suppress(OSError, Failure):
        if (earlier := Results.read(path)).origin == origin:
            return earlier.in_order
    return []


def main() -> bool:
    start = time.monotonic()
    options = parse()
    results = cli.chosen(options, [step for part in chosen_parts(options) for step in part.steps])
    options.report.parent.mkdir(parents=True, exist_ok=True)
    # A report such as /dev/stdout has nothing beside it.
    is_file = options.report.is_file() or not options.report.exists()
    data = options.report.with_suffix(".json") if is_file else Path("gpu-check.json")
    nvcc = options.nvcc or find_nvcc()
    if not nvcc:
        raise Failure("nvcc is not on PATH; name it with --nvcc")

    binaries = [TESTS.parent / "bin" / name for name in (*PRODUCT_FILES, harness.NAME)]
    with open_device() as device, open_machine(device, nvcc, binaries, options.keep) as machine:
        build = versions.commit(), versions.build(machine)
        origin = Origin(device.name, device.driver, device.simulated, *build, options.quick)
        facts, earlier = versions.describe(machine), earlier_results(data, origin)

        def write() -> Results:
            merged = Results(origin, facts)
            merged.merge([*earlier, *results])
            merged.write(data)
            replace_text(options.report, document(merged))
            return merged

        print(f"Checking {device.name}, for {options.report}.", flush=True)
        # Written after every step, so that a run that is killed still leaves what it found.
        merged = write()
        for result in run(machine, options, results, start):
            print(report.progress(result), flush=True)
            merged = write()

    if others := [r for r in results if r.figures and r.step not in HEADLINES]:
        print(f"\n{report.figures_table(others)}")
    tally, all_well = report.tally(results)
    print(f"\n{summary(merged)}\n\n{tally}")
    return all_well
