"""Writes a GPU's figures into the tables of docs/internals/benchmarks.md, and the model's costs."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from hardware.costs import is_cost, with_costs
from hardware.document import verdict
from hardware.results import Origin, Results, replace_text
from rig.commands import Failure
from rig.report import VERDICTS
from rig.steps import Result, Status

HEADER = "| Step | Measure | Target | Without | With warpshim | Where | Verdict |\n"
"""Marks the tables to rewrite. A step's rows are those that name it, and any blank ones below."""
SENTENCE = re.compile(r"(?<=<!-- published -->\n).*?(?=\n<!-- end -->)", re.DOTALL)


def publish(files: Sequence[Path], page: Path, costs: Path) -> Iterator[str]:
    """Rewrites `page` and `costs`, and yields a line for each step that had figures."""
    runs = [read_publishable(file) for file in files]
    if len({run.origin.build for run in runs}) > 1:
        raise Failure("these results come from different builds of warpshim")
    merged = Results(runs[0].origin, runs[0].facts)
    for run in runs:
        merged.merge(run.in_order)

    rows: dict[str, list[str]] = {}
    table = costs.read_text("utf-8")
    for run in runs:
        for name, result in run.by_step.items():
            if merged.by_step[name] is not result or not (new := rows_of(result, run.origin)):
                continue
            if cause := next(alerts_on(result, runs), None):
                yield f"{name}: left out. {cause}"
            elif result.status != Status.PASSED:
                yield f"{name}: left out, since it did not pass"
            elif result.beside:
                yield f"{name}: left out, since it ran beside {', '.join(result.beside)}"
            else:
                rows[name] = new
                table = with_costs(table, filter(is_cost, result.figures), where(run.origin))
                missed = sum(figure.met is False for figure in result.figures)
                yield f"{name}: {len(new)} written, {missed} missed"
    if not rows:
        alerts = (alert for result in merged.in_order for alert in result.alerts)
        raise Failure(" ".join(["these results hold no figure of a step that passed.", *alerts]))

    text = page.read_text("utf-8")
    if HEADER not in text or not SENTENCE.search(text):
        raise Failure(f"{page} has no table for a GPU's figures")
    machines = "; ".join(dict.fromkeys(where(run.origin) for run in runs))
    sentence = (
        f"The last hardware check ran commit {plain(merged.origin.commit)} on {machines}.\n"
        + verdict(merged)
    )
    replace_text(page, with_rows(SENTENCE.sub(lambda _: sentence, text), rows))
    replace_text(costs, table)


def read_publishable(file: Path) -> Results:
    results = Results.read(file)
    if results.origin.simulated:
        raise Failure(f"{file} comes from the software GPU, which says nothing about speed")
    if results.origin.quick:
        raise Failure(f"{file} comes from a run with --quick, which repeats no measurement")
    return results


def alerts_on(result: Result, runs: Sequence[Results]) -> Iterator[str]:
    """An alert voids the steps that use all that its own step uses, such as PyTorch."""
    for run in runs:
        for other in run.in_order:
            if set(other.step.needs) <= set(result.step.needs):
                yield from other.alerts


def where(origin: Origin) -> str:
    return plain(f"{origin.gpu}, driver {origin.driver}")


def plain(text: str) -> str:
    """Text that stays inside its cell."""
    return re.sub(r"([|<\\])", r"\\\1", " ".join(text.split()))


def rows_of(result: Result, origin: Origin) -> list[str]:
    rows: list[str] = []
    for figure in result.figures:
        if figure.where == "GPU" and not is_cost(figure):
            texts = (figure.measure, figure.target, figure.baseline, figure.with_shim)
            step = "" if rows else f"`{result.step.name}`"
            cells = [step, *map(plain, texts), where(origin), VERDICTS[figure.met].capitalize()]
            rows.append("|" + "".join(f" {cell} |" if cell else " |" for cell in cells) + "\n")
    return rows


def with_rows(text: str, rows: dict[str, list[str]]) -> str:
    """Each step's rows replace its old ones. A step that has none yet joins the first table."""
    blocks = [list(it) for _, it in groupby(text.splitlines(True), lambda line: line[0] == "|")]
    tables = [block for block in blocks if block[0] == HEADER]
    unplaced = dict(rows)
    for table in tables:
        old, step = table[2:], ""
        del table[2:]
        for row in old:
            step = row.split("|")[1].strip(" `") or step
            table.extend(unplaced.pop(step, []) if step in rows else [row])
    tables[0].extend(row for new in unplaced.values() for row in new)
    return "".join(line for block in blocks for line in block)
