"""The parts fit their time, the verdict is plain, and results become the manual's tables."""

import re
import shutil
import tempfile
import unittest
from dataclasses import replace
from pathlib import Path

from benchmarks import device_path, many_tasks
from benchmarks import suite as benchmarks
from hardware import check
from hardware.costs import PREFIX
from hardware.document import document, verdict
from hardware.publish import HEADER, publish
from hardware.results import Origin, Results
from hardware.suite import PARTS, SAFETY, STEPS
from hardware.timetable import MARGIN_SECONDS
from rig.commands import Failure
from rig.machine import TESTS
from rig.runner import DYING_SECONDS, EVIDENCE_SECONDS
from rig.steps import Figure, Finding, Result, Status

DOCS = TESTS.parent / "docs/internals"
STEP = {step.name: step for step in STEPS}
ORIGIN = Origin("Test GPU", "1.2.3", False, "abc1234", "0011", False)
OFF = "The master was off."
WRONG = Finding("the output differs", "")


def results(*each: Result, origin: Origin = ORIGIN) -> Results:
    return Results(origin, {}, {result.step.name: result for result in each})


def all_safe() -> list[Result]:
    return [Result(step, Status.PASSED) for step in SAFETY]


def timed(name: str, shim: float) -> Result:
    (row,) = (row for row in device_path.ROWS if row.name == name)
    figure = device_path.figure(row, {"native": [3000], "shim": [shim]})
    return Result(STEP[name], Status.PASSED, figures=[figure])


class Parts(unittest.TestCase):
    def test_the_first_ends_within_five_minutes_and_the_others_under_ten(self) -> None:
        for part, most in zip(PARTS, (300, 599, 599, 240, 270), strict=True):
            self.assertLessEqual(max(part.due(0).values()) + MARGIN_SECONDS, most)

    def test_every_step_has_time_even_if_all_before_it_hang(self) -> None:
        for part in PARTS:
            self.assertGreaterEqual(part.start_seconds, 8, part.about)
            free = part.start_seconds
            for name, due in part.due(0).items():
                self.assertGreaterEqual(due - free, 2 * (EVIDENCE_SECONDS + DYING_SECONDS), name)
                free = due

    def test_each_step_is_in_one_part_and_in_the_manual(self) -> None:
        self.assertEqual(len(STEP), len(STEPS))
        self.assertEqual([step.name for step in benchmarks.STEPS if step not in STEPS], [])
        manual = (DOCS / "hardware-check.md").read_text()
        own = [step.name for step in STEPS if step not in benchmarks.STEPS]
        self.assertEqual([name for name in own if f"`{name}`" not in manual], [])

    def test_options_choose_the_parts(self) -> None:
        for arguments, parts in {
            "": PARTS[:1],
            "--part 3": PARTS[2:3],
            "--deadline 2000": PARTS,
            "--deadline 9 --part 2": PARTS[1:2],
            "chain": (),
        }.items():
            options = check.parser().parse_args(arguments.split())
            self.assertEqual(tuple(check.chosen_parts(options)), parts)


class Verdict(unittest.TestCase):
    def test_it_is_safe_only_when_every_safety_step_passed_in_full_on_a_gpu(self) -> None:
        self.assertIn("Verdict: safe.", verdict(results(*all_safe())))
        for origin in (replace(ORIGIN, quick=True), replace(ORIGIN, simulated=True)):
            self.assertNotIn("Verdict: safe", verdict(results(*all_safe(), origin=origin)))
        self.assertIn("undecided", verdict(results(*all_safe()[1:])))
        for status in (Status.SKIPPED, Status.TIMED_OUT, Status.NOT_REACHED):
            self.assertIn("undecided", verdict(results(*all_safe(), Result(SAFETY[1], status))))

    def test_only_a_conclusive_failure_is_unsafe(self) -> None:
        for conclusive, word in {True: "NOT SAFE", False: "undecided"}.items():
            failure = replace(WRONG, conclusive=conclusive)
            failed = Result(STEP["handshake"], Status.FAILED, failures=[failure])
            top = document(results(*all_safe(), failed)).split("\n\n")[1]
            self.assertRegex(top, f"{word}.*`handshake`")

    def test_a_lucky_second_run_does_not_make_it_safe(self) -> None:
        merged = results(Result(STEP["handshake"], Status.FAILED, failures=[WRONG]))
        merged.merge(all_safe())
        self.assertIn("NOT SAFE", verdict(merged))

    def test_what_voids_the_figures_comes_first(self) -> None:
        void = Result(STEP["load"], Status.FAILED, alerts=[OFF])
        self.assertEqual(document(results(void)).split("\n\n")[1], "**The master was off.**")


class Publishing(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)
        self.page = Path(shutil.copy(DOCS / "benchmarks.md", self.folder))
        self.before = self.page.read_text()
        self.costs = Path(shutil.copy(TESTS / "softgpu/costs.txt", self.folder))

    def publish(self, *runs: Results) -> str:
        files = [self.folder / f"{number}.json" for number in range(len(runs))]
        for run, file in zip(runs, files, strict=True):
            run.write(file)
        list(publish(files, self.page, self.costs))
        return self.page.read_text()

    def test_the_parts_rewrite_their_own_rows_and_nothing_else(self) -> None:
        other = replace(ORIGIN, gpu="Other GPU")
        first = results(*all_safe(), timed("chain", 375), timed("round-trip", 2000))
        runs = first, results(timed("wide", 3003), origin=other)
        after = self.publish(*runs)
        self.assertEqual(
            [line for line in after.splitlines() if line not in self.before.splitlines()],
            [
                "The last hardware check ran commit abc1234 on Test GPU, driver 1.2.3; "
                "Other GPU, driver 1.2.3.",
                f"**Verdict: safe.** All {len(SAFETY)} safety steps passed.",
                "| `chain` | A chain of dependent narrow kernels "
                "| 6 times a stream, 3 times a graph | 3000 ns "
                "| 375 ns (8.00 times as fast) | Test GPU, driver 1.2.3 | Met |",
                "| `round-trip` | Launch and synchronise | half the time | 3000 ns "
                "| 2000 ns (1.50 times as fast) | Test GPU, driver 1.2.3 | Missed |",
                "| `wide` | Wide kernels | under 1% slower | 3000 ns "
                "| 3003 ns (+0.1%) | Other GPU, driver 1.2.3 | Met |",
            ],
        )
        self.assertEqual(after.count("\n|"), self.before.count("\n|"))
        self.assertEqual(self.publish(*runs), after)

    def test_a_later_run_replaces_all_the_rows_of_a_step(self) -> None:
        for workloads in (["old", "older"], ["new"]):
            seconds = [dict.fromkeys(workloads, 1.0)]
            figures = many_tasks.figures(seconds, seconds)
            after = self.publish(results(Result(STEP["pagoda"], Status.PASSED, figures=figures)))
        self.assertEqual(re.findall(r"workloads: (\w+)", after), ["new", "geometric"])

    def test_measured_costs_replace_their_rows_of_the_models_table(self) -> None:
        before = self.costs.read_text().splitlines()
        found = {"A launch": 1, f"{PREFIX}bus_read": 812.5, f"{PREFIX}runtime_call": -3}
        figures = [Figure(name, "GPU", f"{time} ns", "") for name, time in found.items()]
        page = self.publish(results(Result(STEP["native-costs"], Status.PASSED, figures=figures)))
        after = self.costs.read_text().splitlines()
        self.assertEqual(
            [new for old, new in zip(before, after, strict=True) if new != old],
            ["bus_read          812.5   measured on Test GPU, driver 1.2.3"],
        )
        self.assertNotIn(PREFIX, page)

    def test_a_step_without_a_row_gets_one_and_its_text_stays_in_its_cell(self) -> None:
        figures = [Figure("a | b\nc", "GPU", "1", "2"), Figure("host", "this CPU", "1", "2")]
        after = self.publish(results(Result(STEP["load"], Status.PASSED, figures=figures)))
        self.assertIn("\n| `load` | a \\| b c | | 1 | 2 | Test GPU, driver 1.2.3 | |\n\n", after)

    def test_figures_that_mean_nothing_leave_the_page_alone(self) -> None:
        chain = timed("chain", 750)
        for complaint, runs in {
            "software GPU": [results(chain, origin=replace(ORIGIN, simulated=True))],
            "--quick": [results(chain, origin=replace(ORIGIN, quick=True))],
            "different builds": [results(chain), results(origin=replace(ORIGIN, build="22"))],
            "was off": [results(chain), results(Result(STEP["private-tables"], alerts=[OFF]))],
            "no figure": [results(replace(chain, status=Status.FAILED))],
            "no figure of": [results(replace(chain, beside=["stuck (pid 7)"]))],
        }.items():
            with self.assertRaisesRegex(Failure, complaint):
                self.publish(*runs)
        for text in ("# A report", "[]", '{"origin": {}}'):
            (self.folder / "bad.json").write_text(text)
            with self.assertRaisesRegex(Failure, "holds no results"):
                list(publish([self.folder / "bad.json"], self.page, self.costs))
        self.assertEqual(self.page.read_text(), self.before)

    def test_a_table_that_only_libraries_ask_for_voids_only_pytorchs_figures(self) -> None:
        training = replace(timed("chain", 1), step=STEP["pytorch"])
        void = Result(STEP["library-tables"], Status.FAILED, alerts=[OFF])
        after = self.publish(results(timed("chain", 750), void), results(training))
        self.assertEqual(re.findall(r"^\| `(.*?)`.*Test GPU", after, re.MULTILINE), ["chain"])

    def test_every_figure_that_awaits_a_gpu_is_in_a_row_that_a_step_fills(self) -> None:
        fillable = [
            row
            for table in self.before.split(HEADER)[1:]
            for row in table.partition("\n\n")[0].splitlines()
            if row.split("|")[1].strip(" `") in STEP
        ]
        awaiting = [row for row in self.before.splitlines() if "Not measured on hardware" in row]
        self.assertEqual([row for row in awaiting if row not in fillable], [])
