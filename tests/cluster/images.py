"""Builds the Dockerfile, on images that are bootstrapped from Debian's packages."""

import os
import shlex
from pathlib import Path

from cluster.host import WORK, documented, shell, write
from rig.checkout import ROOT, TARGET

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "warpshim"
REGISTRY = "registry.example.com"
WORKLOAD = f"{REGISTRY}/workload:1"
WITH_ENTRY_POINT = "workload-with-warpshim"
WORKER = WORK / "worker"
BUILD_TIME_LIMIT = 3600
# What each adds to the least of Debian.
PACKAGES = {"base": "libstdc++6", "builder": "ca-certificates,gcc,git,libc6-dev"}
# Its `python3 FILE` gives the file's lines to `sharing/worker.cu`, and stays.
WORKLOAD_FILES = {
    "usr/bin/python3": '#!/bin/sh\n(cat "$1"; sleep infinity) | worker\n',
    "serve.py": "device 0\nallocate 2048\nallocate 100\nrequests 200 20 1000000 20000 50\n",
    "train.py": "device 0\nallocate 1500\nload eager 5000 20\n",
}


def bootstrap(name: str) -> Path:
    """A root file system, which is kept between runs. It reaches packages as this machine does."""
    archive = CACHE / f"images/{name}.tar"
    if not archive.exists():
        archive.parent.mkdir(parents=True, exist_ok=True)
        shell(
            f"""cd '{archive.parent}' && apt-config dump Acquire >apt.conf
            mmdebstrap --quiet --variant=apt --include={PACKAGES[name]} \
                --aptopt=apt.conf bookworm draft.tar
            mv draft.tar '{archive}'""",
            limit=BUILD_TIME_LIMIT,
        )
    return archive


def image() -> str:
    """The name that the guide gives warpshim's."""
    words = documented("docker build").split()
    return words[words.index("-t") + 1]


def build() -> None:
    shell(f"podman import '{bootstrap('base')}' debian:stable-slim")
    build_warpshim()

    files = WORK / "workload"
    for name, text in WORKLOAD_FILES.items():
        write(files / name, text, 0o755)
    shell(f"cp '{WORKER}' '{files}/usr/bin/worker'")
    recipes = {
        WORKLOAD: "FROM debian:stable-slim\nCOPY . /\nUSER 1000",
        WITH_ENTRY_POINT: f"FROM {image()}\nCOPY . /",
        f"{REGISTRY}/pause:1": 'FROM debian:stable-slim\nENTRYPOINT ["sleep", "infinity"]',
    }
    for name, recipe in recipes.items():
        shell(f"podman build --pull=never -t {name} -f - '{files}'", recipe)


def build_warpshim() -> None:
    """The builder has this machine's Rust, certificates and caches."""
    rust = shell("rustc --print sysroot").strip()
    variables = [
        f"PATH={rust}/bin:/usr/sbin:/usr/bin",
        "PIP_CERT=/etc/ssl/certs/ca-certificates.crt",
        "CARGO_TARGET_DIR=/target",
    ]
    changes = " ".join(f"--change {shlex.quote(f'ENV {it}')}" for it in variables)
    shell(f"podman import {changes} '{bootstrap('builder')}' rust:1-bookworm")
    shared = {
        os.environ.get("CARGO_HOME", Path.home() / ".cargo"): "/root/.cargo",
        CACHE / "images/cache": "/root/.cache",
        TARGET / "image": "/target",
    }
    for directory in shared:
        Path(directory).mkdir(parents=True, exist_ok=True)
    volumes = [f"{source}:{target}" for source, target in shared.items()]
    volumes += [f"{it}:{it}:ro" for it in (rust, "/etc/ssl/certs")]
    options = ["--pull=never", "--network=host", "--layers=false"]
    options += [f"--volume={it}" for it in volumes]
    options += [f"--ignorefile={ROOT}/docs/deployment/Dockerfile.dockerignore"]
    shell(f"{documented('docker build')} {shlex.join(options)}", limit=BUILD_TIME_LIMIT)
