"""Steps that run PyTorch: it must be unharmed, and none of its launches may pass unseen."""

from benchmarks import preemption, sharing
from hardware.python import workload
from rig.commands import Failure, Outcome, Variables, Words
from rig.steps import Figure, Trial

LIBRARIES = ("cublas", "cudnn", "cufft")


def run_workload(trial: Trial, arguments: list[str], variables: Variables) -> Outcome:
    # The first import of PyTorch reads gigabytes from a cold disk.
    return trial.run(workload(trial, "torch_workloads.py", *arguments), variables, seconds=60)


def void_rehearsed_figures(trial: Trial) -> None:
    """They time the CPU's arithmetic, which not even the software GPU's clock sees."""
    if trial.machine.device.simulated:
        figures = trial.result.figures
        figures[:] = [Figure.unmeasured(it.measure, it.target or "no target") for it in figures]


def eager_training(trial: Trial) -> None:
    train = ["train", "1" if trial.machine.device.simulated else "20"]
    without = run_workload(trial, train, {})
    trial.note(f"PyTorch {without.result()['torch']}.")
    for mode in ("auto", "always")[: 1 if trial.quick else None]:
        with_shim = run_workload(trial, train, trial.shim(master=mode))
        counters = with_shim.counters()
        trial.note(f"`{mode}`: {counters}")
        if with_shim.result()["digest"] != without.result()["digest"]:
            raise Failure("the trained weights differ", without, with_shim)
        if with_shim.complaints or not counters.launches:
            raise Failure("warpshim complained, or saw no launch", with_shim)
        if mode == "auto":
            before, after = (
                f"{o.result()['step_seconds'] * 1e6:.0f} µs" for o in (without, with_shim)
            )
            title = "A step of eager PyTorch training, one run"
            trial.figure(Figure(title, "GPU", before, after))
    void_rehearsed_figures(trial)


def compare_with_cupti(trial: Trial) -> None:
    def compare(library: str) -> None:
        outcome = run_workload(trial, ["profile", library], trial.shim())
        cupti, counters = outcome.result(), outcome.counters()
        copies = counters["copies.native"] + counters["copies.resident"]
        trial.note(
            f"{library}: CUPTI saw {cupti['kernels']} kernels, {cupti['copies']} copies and "
            f"{cupti['fills']} fills; warpshim saw {counters.launches} launches, and {copies} "
            "copies and fills."
        )
        if not cupti["kernels"]:
            without = run_workload(trial, ["profile", library], {})
            raise Failure("CUPTI saw no kernel, so nothing was compared", without, outcome)
        if cupti["kernels"] > counters.launches or cupti["copies"] + cupti["fills"] > copies:
            raise Failure("work reached a stream unseen", outcome)

    trial.check_each(compare, LIBRARIES, at_once=len(LIBRARIES))


def jobs(trial: Trial) -> Words:
    return workload(trial, "torch_jobs.py", "32" if trial.machine.device.simulated else "2048")


def training_in_turns(trial: Trial) -> None:
    loads = {load: f"load {load}" for load in ("short", "long", "graphs", "phases")}
    sharing.compare(trial, sharing.Workload("PyTorch", jobs(trial), loads))
    void_rehearsed_figures(trial)


def serving_beside_training(trial: Trial) -> None:
    requests = {
        "an eager request": preemption.Request("eager", 200, 5000),
        "a request in a graph": preemption.Request("graph", 200, 5000),
        "a request of about 25 ms": preemption.Request("large", 40, 25000, is_long=True),
    }
    loads = {
        "eager training": preemption.Load("load short"),
        "training in graphs": preemption.Load("load graphs"),
        "long products without PTX": preemption.Load("load long", can_be_cut=False),
    }
    preemption.compare(trial, preemption.Workload("PyTorch", jobs(trial), requests, loads))
    void_rehearsed_figures(trial)
