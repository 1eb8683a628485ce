"""Checks warpshim on this machine's GPU, and writes one report.

Every step has a time limit, and one that fails does not stop the rest.
"""

import argparse
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from hardware import versions
from hardware.suite import STEPS
from rig import cli, report
from rig.commands import Failure
from rig.device import open_device
from rig.machine import TESTS, find_nvcc, open_machine
from rig.steps import Result, run_steps

# Leaves a step that is cut short the time to gather its evidence within eight minutes.
DEADLINE_SECONDS = 450


def parser(description: str | None = __doc__) -> argparse.ArgumentParser:
    parser = cli.step_parser(description, STEPS)
    parser.add_argument(
        "--report",
        type=Path,
        default=Path("gpu-check.md"),
        metavar="FILE",
        help="where to write the report (default: %(default)s)",
    )
    parser.add_argument(
        "--deadline",
        type=seconds,
        metavar="SECONDS",
        help=f"stop after this long (default on a GPU: {DEADLINE_SECONDS})",
    )
    parser.add_argument("--nvcc", type=Path, metavar="FILE", help="the compiler to use")
    return parser


def seconds(text: str) -> float:
    if not float(text) > 0:
        raise ValueError(text)
    return float(text)


def document(facts: Mapping[str, str], simulated: bool, results: Sequence[Result]) -> str:
    where = "the software GPU: it says nothing of hardware" if simulated else "a GPU"
    parts = [
        "# warpshim's hardware check",
        f"This ran on {where}. Steps: {report.tally(results)[0]}.",
        "\n".join(f"- {name}: {value}" for name, value in facts.items()),
        report.steps_table(results),
        report.figures_table(results),
        *map(report.details, results),
    ]
    return "\n\n".join(parts) + "\n"


def main() -> bool:
    start = time.monotonic()
    options = parser().parse_args()
    results = cli.chosen(options, STEPS)
    options.report.parent.mkdir(parents=True, exist_ok=True)
    nvcc = options.nvcc or find_nvcc()
    if not nvcc:
        raise Failure("nvcc is not on PATH; name it with --nvcc")

    product = TESTS.parent / "bin"
    with open_device() as device, open_machine(device, nvcc, product, options.keep) as machine:
        facts = versions.describe(machine)
        ends = start + (options.deadline or DEADLINE_SECONDS * machine.patience)

        def write_report() -> None:
            options.report.write_text(document(facts, device.simulated, results), "utf-8")

        print(f"Checking {device.name}, for {options.report}.", flush=True)
        # Written after every step, so that a run that is killed still leaves what it found.
        write_report()
        for result in run_steps(machine, results, ends, options.quick):
            print(report.progress(result), flush=True)
            write_report()

    tally, all_well = report.tally(results)
    print(f"\n{report.figures_table(results)}\n\n{tally}")
    return all_well
