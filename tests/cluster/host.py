"""A machine of the tests' own: namespaces in which root's usual places are scratch directories."""

import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from rig.checkout import ROOT, TARGET, output_of

WORK = TARGET / "test-cluster"
# Far beyond any healthy wait: it is there to end hangs.
TIME_LIMIT = 300
CONTAINERS_CONF = """
[containers]
netns = "none"
seccomp_profile = "{tools}/share/containers/seccomp.json"
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
conmon_path = ["{tools}/bin/conmon"]
helper_binaries_dir = ["{tools}/lib/podman"]
"""
# Podman takes Docker's commands.
STAND_INS = {"docker": 'exec podman "$@"', "sudo": 'exec "$@"'}

Answer = TypeVar("Answer")


def toolchain(part: str) -> Path:
    return Path(output_of([ROOT / "scripts/toolchain", part]))


def attempt(line: str, given: str = "", limit: int = TIME_LIMIT) -> tuple[bool, str]:
    """Whether a command succeeds at the top of the checkout, and its output or its complaint."""
    words = ["bash", "-euo", "pipefail", "-c", line]
    done = subprocess.run(
        words, cwd=ROOT, input=given, capture_output=True, text=True, timeout=limit, check=False
    )
    return done.returncode == 0, done.stdout + (done.stderr if done.returncode else "")


def shell(line: str, given: str = "", limit: int = TIME_LIMIT) -> str:
    succeeded, output = attempt(line, given, limit)
    assert succeeded, f"$ {line}\n{output}"
    return output


def wait_until(what: str, poll: Callable[[], Answer | None]) -> Answer:
    deadline = time.monotonic() + TIME_LIMIT
    while not (answer := poll()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}; see {WORK}/log"
        time.sleep(0.25)
    return answer


def start(name: str, arguments: str = "") -> subprocess.Popen[bytes]:
    """A daemon, which ends with the pid namespace at the latest."""
    with Path(f"/var/log/{name}.log").open("ab") as log:
        words = ["bash", "-c", f"exec {name} {arguments}"]
        return subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log)


def write(path: str | Path, text: str, mode: int = 0o644) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    Path(path).chmod(mode)


def documented(start: str) -> str:
    """The one command in the guide that starts so."""
    pages = (ROOT / "docs/guide").glob("*.md")
    lines = {line for page in pages for line in page.read_text().splitlines()}
    [line] = [line for line in lines if line.startswith(start)]
    return line


def set_up(tools: Path) -> None:
    """Call it in new mount and pid namespaces."""
    name_servers = Path("/etc/resolv.conf").read_text()
    for name in ("etc", "usr/local"):
        shell(f"""mkdir -p '{WORK}/{name}'/{{upper,work}} && cd '{WORK}/{name}'
            mount -t overlay -o lowerdir=/{name},upperdir=upper,workdir=work overlay /{name}""")
    for name in ("lib", "log", "cache"):
        shell(f"mkdir '{WORK}/{name}' && mount --bind '{WORK}/{name}' /var/{name}")
    shell("""mount -t tmpfs -o mode=755 run /run
        rm -rf /etc/{cdi,cni,containerd,containers,resolv.conf} /usr/local/bin/*warpshim*""")
    write("/etc/resolv.conf", name_servers)
    write("/etc/containers/containers.conf", CONTAINERS_CONF.format(tools=tools))
    write("/etc/containers/policy.json", '{"default": [{"type": "insecureAcceptAnything"}]}')
    for name, text in STAND_INS.items():
        write(f"/usr/local/sbin/{name}", f"#!/bin/sh\n{text}\n", 0o755)
    os.environ["CONTAINERS_CONF"] = "/etc/containers/containers.conf"
    os.environ["PODMAN_IGNORE_CGROUPSV1_WARNING"] = "1"
    os.environ["PATH"] = f"/usr/local/sbin:/usr/local/bin:{tools}/bin:{os.environ['PATH']}"
