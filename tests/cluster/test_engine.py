"""The image and the CDI spec, under Podman and runc."""

import json
import unittest

from cluster import gpu
from cluster.host import attempt, documented, shell, wait_until, write
from cluster.images import WITH_ENTRY_POINT, WORKLOAD, image


def setUpModule() -> None:
    """A spec with the name of NVIDIA's, which `--gpus all` asks for."""
    mounts = [
        {"hostPath": source, "containerPath": target, "options": ["rbind"]}
        for source, target in gpu.edits().mounts.items()
    ]
    device = {"name": "all", "containerEdits": {"env": gpu.edits().variables, "mounts": mounts}}
    spec = {"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": [device]}
    write("/etc/cdi/nvidia.json", json.dumps(spec))


def tearDownModule() -> None:
    shell("podman rm --all --force --time 0 && rm -rf /run/warpshim")


def answers(container: str, count: int) -> list[str]:
    def lines() -> list[str] | None:
        printed = shell(f"podman logs {container} 2>&1").splitlines()
        return printed if len(printed) >= count else None

    return wait_until(f"{container} has answered", lines)


class Engine(unittest.TestCase):
    def test_the_image_runs_a_program_as_pid_1_under_the_library_with_no_privilege(self) -> None:
        run = f"docker run --rm --read-only --cap-drop all {image()}"
        printed = shell(f"{run} sh -c 'echo $$; id -u; grep -c -m1 libwarpshim /proc/$$/maps'")
        self.assertEqual(printed.split(), ["1", "1000", "1"])
        self.assertEqual(shell(f"{run} sh -c 'exit 7' || echo $?"), "7\n")

    def test_the_spec_makes_one_job_of_a_container_that_knows_nothing_of_warpshim(self) -> None:
        # The command that an administrator has at hand is the image's.
        shell(f"""docker run --rm --user 0 -v /run:/out {image()} warpshim install /out/unpacked
            export PATH=$PATH:/run/unpacked
            {documented("sudo warpshim install")}
            {documented("sudo warpshim init --everyone")}
            {documented("sudo warpshim cdi")}""")
        run = documented("docker run --gpus all --device").replace("IMAGE", f"-d {WORKLOAD}")
        container = shell(run).strip()
        self.assertEqual(answers(container, 3), ["0", "1", "0"])

        # Of its 3 GiB, the first process holds 1,500 MiB.
        bare = f"env -i {' '.join(gpu.edits().variables)} /usr/bin/worker"
        asked = "device 0\nallocate 2000\nallocate 500\n"
        self.assertEqual(shell(f"docker exec -i {container} {bare}", asked).split(), list("001"))
        [on_gpu] = json.loads(shell("warpshim status --json"))["gpus"]
        self.assertEqual([job["name"] for job in on_gpu["jobs"]], [container[:12]])

        # Root can read the first process's variables, and must not take them.
        as_root = f"docker exec -i --user 0 {container} {bare}"
        self.assertEqual(shell(as_root, "device 0\nallocate 2000\n").split(), list("01"))

        # In a sticky directory, each user who reads a good policy can keep it for later.
        for user, policy in ((1001, "* max weight 10\n"), (1002, "* max weight 9\n")):
            write("/run/warpshim/policy.conf", policy)
            shell(f"docker exec --user {user} {container} warpshim status")
            self.assertEqual(shell("cat /run/warpshim/policy.last-good"), policy)

        # A container with the entry point meets it, also once the directory is a group's.
        shell(documented("sudo warpshim init --group"))
        run = documented("docker run --gpus all --group-add").replace(
            "IMAGE", f"-d {WITH_ENTRY_POINT}"
        )
        self.assertEqual(answers(shell(run).strip(), 2)[:2], ["0", "1"])
        self.assertIn("2 jobs hold", shell("warpshim status"))

        # A program that gains privileges takes no orders from its caller's variables.
        as_root = "ldconfig /gpu/lib && install -m 4755 /usr/bin/worker /tmp"
        shell(f"docker exec --user 0 {container} sh -c '{as_root}'")
        for program, leaves_report in (("/usr/bin/worker", True), ("/tmp/worker", False)):
            report = f"/tmp/{leaves_report}.json"
            shell(f"docker exec -i -e WARPSHIM_REPORT={report} {container} {program}", "device 0\n")
            self.assertEqual(attempt(f"docker exec {container} test -e {report}")[0], leaves_report)
