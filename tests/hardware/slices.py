"""The cases of long kernels and graphs, beside an idle job of higher priority."""

import tempfile
from dataclasses import replace
from functools import partial

from benchmarks.sharing import WORKER
from hardware import cases
from rig.jobs import running
from rig.machine import Program
from rig.steps import Trial

CASES = [
    Program(f"sliced-{it}", f"programs/sliced/{it}.cu", for_this_gpu=True)
    for it in ("kernels", "graphs")
]


def check_cases(trial: Trial) -> None:
    with tempfile.TemporaryDirectory(prefix="warpshim-") as directory:
        shim = trial.shim(job="server", priority="high", dir=directory)
        with running(trial, [trial.program(WORKER)], shim) as server:
            server.tell("device 0")
            meeting = {"WARPSHIM_DIR": directory}
            listed = [replace(it, env=meeting) for it in cases.list_cases(trial, CASES)]
            # One at a time, since a neighbour's time slices would spoil the timings.
            passed = trial.check_each(partial(cases.check_case, trial), listed, 1)
    trial.note(f"{passed} of {len(listed)} cases passed.")
