"""A PyTorch server that holds memory, and answers each line of its input with a number.

usage: torch_sleeper.py MIB

`request` changes every tensor and gives their sum. `checkpoint` and `restore` make the driver's own
calls, as NVIDIA's tool does, and give the microseconds that they took.
"""

import ctypes
import os
import sys
import time
from collections.abc import Callable

import torch

TENSORS = 16


def call_driver(*steps: str) -> int:
    driver, began = ctypes.CDLL("libcuda.so.1"), time.perf_counter()
    for step in steps:
        arguments = ctypes.create_string_buffer(64)
        if status := getattr(driver, f"cuCheckpointProcess{step}")(os.getpid(), arguments):
            sys.exit(f"cuCheckpointProcess{step} gave error {status}")
    return int((time.perf_counter() - began) * 1e6)


def serve(mib: int) -> None:
    words = (mib << 18) // TENSORS
    tensors = [
        torch.arange(index, index + words, dtype=torch.int32, device="cuda")
        for index in range(TENSORS)
    ]

    def request() -> int:
        return sum(int(tensor.mul_(3).add_(1).sum().item()) for tensor in tensors)

    answers: dict[str, Callable[[], int]] = {
        "request": request,
        "checkpoint": lambda: call_driver("Lock", "Checkpoint"),
        "restore": lambda: call_driver("Restore", "Unlock"),
    }
    for line in sys.stdin:
        print(answers[line.strip()](), flush=True)


if __name__ == "__main__":
    serve(int(sys.argv[1]))
