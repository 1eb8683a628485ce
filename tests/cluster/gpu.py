"""One software GPU, and what NVIDIA's container toolkit would add to a container for it."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path

from cluster.host import shell


@dataclass
class Edits:
    variables: list[str]
    # Where each of the node's directories appears.
    mounts: dict[str, str]


@functools.cache
def device() -> str:
    """Any user's processes may use it, whatever their umask."""
    shell("mkdir -m 777 /run/softgpu && setfacl --default --modify other::rwx /run/softgpu")
    return "/run/softgpu"


def edits() -> Edits:
    libraries = os.environ["SOFTGPU_LIBRARIES"]
    ptxas = (Path(libraries) / "ptxas").resolve()
    variables = [
        f"SOFTGPU_MACHINE={device()}",
        "SOFTGPU_PTXAS=/gpu/bin/ptxas",
        "LD_LIBRARY_PATH=/gpu/lib",
        "CUDA_CACHE_PATH=/tmp/compiled",
    ]
    return Edits(
        variables, {device(): device(), libraries: "/gpu/lib", str(ptxas.parent): "/gpu/bin"}
    )
