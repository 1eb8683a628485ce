"""Steps end in time, cannot stop one another, and leave what is needed to debug them."""

import math
import tempfile
import time
import unittest
from collections.abc import Callable
from pathlib import Path

from rig import report
from rig.commands import execute
from rig.device import Device
from rig.machine import Machine, Program
from rig.steps import Result, Status, Step, Trial, run_steps

DEVICE = Device("a test's GPU", 1, 1, 90, 13000, "libcuda.so.1")


def shell(script: str, **variables: str) -> Callable[[Trial], None]:
    def run(trial: Trial) -> None:
        trial.run(["sh", "-c", script], variables)

    return run


def run(*steps: Step, seconds: float = math.inf) -> list[Result]:
    with tempfile.TemporaryDirectory() as work:
        machine = Machine(DEVICE, Path("false"), Path(work))
        results = [Result(step) for step in steps]
        return list(run_steps(machine, results, time.monotonic() + seconds, quick=False))


GOOD = Step("good", "", 60, shell("true"))


class Steps(unittest.TestCase):
    def test_no_kind_of_failure_stops_the_next_step(self) -> None:
        def crash(_: Trial) -> None:
            raise KeyError("a slip")

        def compile_badly(trial: Trial) -> None:
            trial.program(Program("bad", "bad.cu"))

        results = run(
            Step("exits", "", 60, shell("echo the cause >&2; exit 3")),
            Step("hangs", "", 1, shell("exec sleep 600")),
            Step("crashes", "", 60, crash),
            Step("does-not-compile", "", 60, compile_badly),
            GOOD,
        )
        self.assertEqual(report.tally(results), ("1 passed, 4 failed, 0 skipped", False))
        evidence = ["the cause", "killed after", "a slip", "bad.cu does not compile"]
        for result, expected in zip(results, evidence, strict=False):
            self.assertIn(expected, report.details(result))

    def test_a_step_that_cannot_run_says_why(self) -> None:
        results = run(Step("picky", "", 60, shell("false"), needs=[lambda _: "No moon."]))
        self.assertEqual(report.progress(results[0]), "picky: skipped. No moon.")
        self.assertEqual(report.tally(results), ("0 passed, 0 failed, 1 skipped", True))

    def test_the_deadline_cuts_a_step_short_and_the_rest_count_as_failed(self) -> None:
        results = run(Step("slow", "", 600, shell("exec sleep 600")), GOOD, seconds=1)
        self.assertEqual(results[1].status, Status.NOT_REACHED)
        self.assertEqual(report.tally(results), ("0 passed, 2 failed, 0 skipped", False))

    def test_a_failure_under_the_shim_is_repeated_with_the_debug_log(self) -> None:
        script = 'echo "level=$WARPSHIM_LOG"; false'
        (result,) = run(Step("fails", "", 60, shell(script, LD_PRELOAD="")))
        self.assertIn("level=debug", report.details(result))

    def test_one_failing_item_does_not_hide_the_others(self) -> None:
        def each(trial: Trial) -> None:
            passed = trial.check_each(lambda word: trial.run([word]), ["false", "true", "false"], 2)
            trial.note(str(passed))

        (result,) = run(Step("each", "", 60, each))
        self.assertEqual((result.notes, len(result.failures)), (["1"], 2))

    def test_output_cannot_act_on_a_terminal(self) -> None:
        self.assertIn("\n?[2Jtext", execute(["printf", r"\033[2Jtext"], {}, 60).transcript())
