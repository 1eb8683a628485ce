#!/usr/bin/env python3
"""Rewrites generated/ from what NVIDIA's own driver and runtime export and answer."""

import ctypes
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
VERSIONS = [major * 1000 + minor * 10 for major in range(1, 13) for minor in range(10)] + [13000]
LEGACY, PER_THREAD = 1, 2


def library(part: str, name: str) -> Path:
    prefix = subprocess.check_output([HERE.parents[2] / "scripts/toolchain", part], text=True)
    return Path(prefix.strip()) / "lib" / name


def exports(path: Path) -> list[str]:
    listing = subprocess.check_output(["nm", "-D", "--defined-only", path], text=True)
    return sorted(re.findall(r" T (cu\w+)", listing))


def entry_points(path: Path) -> Iterator[str]:
    """One line for each name and default stream: the export answered from each version on."""
    driver = ctypes.CDLL(str(path))
    symbols = {ctypes.cast(driver[name], ctypes.c_void_p).value: name for name in exports(path)}

    def answers(name: str, flag: int) -> str:
        first_version: dict[str, int] = {}
        for version in VERSIONS:
            found = ctypes.c_void_p()
            flags = ctypes.c_uint64(flag)
            driver.cuGetProcAddress_v2(name.encode(), ctypes.byref(found), version, flags, None)
            if found.value:
                first_version.setdefault(symbols[found.value], version)
        return " ".join(f"{version}={symbol}" for symbol, version in first_version.items())

    for name in sorted({symbol.split("_")[0] for symbol in symbols.values()}):
        legacy, per_thread = answers(name, LEGACY), answers(name, PER_THREAD)
        if legacy:
            yield f"{name} legacy {legacy}"
        if per_thread != legacy:
            yield f"{name} per-thread {per_thread}"


def errors(header: Path, prefix: str) -> Iterator[str]:
    for name, code in re.findall(rf"^\s*({prefix}\w+)\s*=\s*(\d+)", header.read_text(), re.M):
        yield f"{code} {name}"


def write(name: str, lines: Iterator[str]) -> None:
    (HERE / "generated" / name).write_text("".join(f"{line}\n" for line in lines))


def main() -> None:
    runtime = library("cuda13", "libcudart.so.13")
    include = runtime.parents[1] / "include"
    write("driver_entry_points.txt", entry_points(library("driver595", "libcuda.so.1")))
    write("driver_errors.txt", errors(include / "cuda.h", "CUDA_(?:SUCC|ERROR_)"))
    write("runtime_exports.txt", iter(exports(runtime)))
    write("runtime_errors.txt", errors(include / "driver_types.h", "cuda(?:Succ|Error)"))


if __name__ == "__main__":
    main()
