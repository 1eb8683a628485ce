"""The task prolog and the example script, under a real Slurm with one node."""

import json
import os
import socket
import unittest
from pathlib import Path

from cluster import gpu
from cluster.host import attempt, documented, shell, start, wait_until, write
from cluster.images import WORKER, image
from rig.checkout import ROOT

# To Slurm a GPU is only a device file. The node claims the eight cores that the example asks for.
SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
StateSaveLocation=/var/lib/slurmctld
SlurmdSpoolDir=/var/lib/slurmd
GresTypes=gpu,shard
TaskProlog=/etc/slurm/warpshim-task-prolog
NodeName={host} NodeAddr=127.0.0.1 CPUs=8 Gres=gpu:1,shard:8
PartitionName=all Nodes=ALL Default=YES
"""
# It asks for half of the GPU's memory and then for an eighth, and prints 1 for each that it got.
PROGRAM = f"""#!/bin/sh
printf 'device 0\\nallocate 2048\\nallocate 512\\n' | '{WORKER}' | xargs echo "${{1:-app}}"
"""


def setUpModule() -> None:
    shell(f"docker run --rm --user 0 -v /usr/local/bin:/out {image()} warpshim install /out")
    # Slurm listens only where there is an address besides loopback's.
    shell("""mknod /run/nvidia0 c 1 3 && mkdir -p /var/lib/slurm{ctl,}d
        ip address add 10.87.0.1/32 dev lo""")
    write("/etc/slurm/slurm.conf", SLURM_CONF.format(host=socket.gethostname()))
    write("/etc/slurm/gres.conf", "Name=gpu File=/run/nvidia0\nName=shard Count=8\n")
    shell(documented("sudo install docs/deployment/slurm-task-prolog.sh"))
    for name in ("python3", "app"):
        write(f"/run/job/{name}", PROGRAM, 0o755)
    Path("/run/job/docs").symlink_to(ROOT / "docs")
    start("slurmctld", "-D")
    start("slurmd", "-D")
    wait_until("the node is idle", lambda: "idle" in attempt("sinfo")[1])


def submit(line: str) -> str:
    variables = [f"SOFTGPU_MACHINE={gpu.device()}", "PATH=/run/job:$PATH"]
    libraries = os.environ["SOFTGPU_LIBRARIES"]
    variables += [f"LD_LIBRARY_PATH='{libraries}'", f"SOFTGPU_PTXAS='{libraries}/ptxas'"]
    return shell(f"cd /run/job && export {' '.join(variables)} && {line}")


class Slurm(unittest.TestCase):
    def test_a_step_gets_the_part_of_the_gpu_that_its_shards_are(self) -> None:
        self.assertEqual(submit(documented("srun --gres=shard:2")), "app 0 0 1\n")
        self.assertEqual(submit("srun --gres=shard:6 ./app"), "app 0 1 1\n")
        usage = json.loads(shell("warpshim usage --json"))
        names = [job["name"] for user in usage["users"] for job in user["jobs"]]
        self.assertEqual([name.split("-")[0] for name in names], ["slurm", "slurm"])
        self.assertNotIn("LD_PRELOAD", submit("srun env"))

    def test_each_step_of_the_example_has_its_own_limit(self) -> None:
        submit(documented("sbatch").replace("sbatch", "sbatch --wait --output=printed"))
        lines = sorted(Path("/run/job/printed").read_text().splitlines())
        answers = [line for line in lines if not line.startswith("warpshim: warning")]
        self.assertEqual(answers, ["evaluate.py 0 0 1", "train.py 0 1 1"])
