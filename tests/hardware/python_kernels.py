"""Kernels that CuPy, Numba, Triton and torch.compile make at run time must go resident."""

import importlib.util
import sys
from pathlib import Path

from rig.commands import Failure, Outcome, Variables
from rig.machine import Machine
from rig.steps import Trial

CLIENTS = {
    "cupy": ["cupy"],
    "numba": ["numba"],
    "triton": ["torch", "triton"],
    "torch-compile": ["torch", "triton"],
}
"""The modules that each needs."""
CACHES = ("CUPY_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")


def installed() -> list[str]:
    return [name for name, needed in CLIENTS.items() if all(map(importlib.util.find_spec, needed))]


def any_client(_: Machine) -> str | None:
    return None if installed() else "This Python has none of CuPy, Numba and Triton."


def check_clients(trial: Trial) -> None:
    def run(client: str, variables: Variables) -> Outcome:
        caches = {name: str(trial.machine.work / "caches" / client / name) for name in CACHES}
        script = Path(__file__).with_name("python_workloads.py")
        return trial.run([sys.executable, script, client], {**caches, **variables}, seconds=60)

    def check(client: str) -> None:
        # warpshim goes first: a client that finds its cubin in a cache compiles no PTX to be seen.
        # The log is on for the same reason, since a second run would not repeat the first.
        with_shim = run(client, trial.shim(master="always", log="info"))
        without = run(client, {})
        trial.note(f"{client}: {with_shim.counters()}")
        if with_shim.result() != without.result():
            raise Failure("the results differ", without, with_shim)
        if with_shim.counters()["launches.resident"] < without.result()["launches"] / 2:
            raise Failure("the result is right, but its kernel stayed native", with_shim)

    for client in CLIENTS.keys() - installed():
        trial.note(f"{client}: skipped, as it is not installed.")
    trial.check_each(check, installed(), at_once=len(CLIENTS))
