"""A PyTorch job that trains or serves as it is told, with the commands of `sharing/worker.cu`.

usage: torch_jobs.py WIDTH
"""

import sys
import threading
import time
from collections.abc import Callable

import torch

LAYERS = 6
SERVED_WIDTH, SERVED_LAYERS = 256, 50
# At a width of 2048, a step of training should take about 4 ms on an H100, and a graph 50.
STEPS_IN_GRAPH, STEPS_IN_PHASE, PHASE_SECONDS = 12, 4, 0.02


def network(width: int, layers: int) -> "torch.nn.Module":
    pairs = ((torch.nn.Linear(width, width), torch.nn.Tanh()) for _ in range(layers))
    return torch.nn.Sequential(*(layer for pair in pairs for layer in pair)).to("cuda")


class Worker:
    def __init__(self, width: int) -> None:
        self.done = 0
        self.is_resting, self.thread = threading.Event(), threading.Thread()
        self.model = network(width, LAYERS)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-4)
        # Sized for products of about 0.2 ms on an H100, and of about 10 ms.
        self.small, self.large = (torch.ones(n * width // 2, width, device="cuda") for n in (1, 48))
        self.served = network(SERVED_WIDTH, SERVED_LAYERS)
        self.query = torch.ones(1, SERVED_WIDTH, device="cuda")
        self.loads: dict[str, Callable[[], object]] = {
            "short": lambda: self.train(self.small),
            "long": self.forward_large,
            "graphs": self.capture(self.steps),
            "phases": self.alternate,
        }
        self.requests: dict[str, Callable[[], object]] = {
            "eager": self.answer,
            "graph": self.capture(self.answer),
            "large": self.forward_large,
        }
        for work in (*self.loads.values(), *self.requests.values()):
            work()

    def timed(self, work: Callable[[], object]) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        return time.perf_counter() - start

    def train(self, batch: "torch.Tensor") -> None:
        self.optimizer.zero_grad(set_to_none=False)
        self.model(batch).square().mean().backward()
        self.optimizer.step()

    def forward_large(self) -> None:
        with torch.no_grad():
            self.model[:4](self.large)

    def alternate(self) -> None:
        for _ in range(STEPS_IN_PHASE):
            self.train(self.small)
        torch.cuda.synchronize()
        time.sleep(PHASE_SECONDS)

    def steps(self) -> None:
        for _ in range(STEPS_IN_GRAPH):
            self.train(self.small)

    def capture(self, work: Callable[[], None]) -> Callable[[], object]:
        side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            work()
        torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(graph):
            work()
        replay: Callable[[], object] = graph.replay
        return replay

    def answer(self) -> None:
        with torch.no_grad():
            self.served(self.query)

    def repeat(self, load: Callable[[], object]) -> None:
        while not self.is_resting.is_set():
            load()
            torch.cuda.synchronize()
            self.done += 1

    def obey(self, command: str, *arguments: str) -> int:
        if command == "load":
            self.is_resting.clear()
            self.thread = threading.Thread(target=self.repeat, args=[self.loads[arguments[0]]])
            self.thread.start()
        elif command == "rest" and self.thread.is_alive():
            self.is_resting.set()
            self.thread.join()
        elif command == "requests":
            count, pause, percentile = map(int, arguments[1:])
            latencies = []
            for index in range(count):
                time.sleep(pause * (1 + index * 37 % 100 / 100) / 1e6)
                latencies.append(self.timed(self.requests[arguments[0]]))
            return round(1e6 * sorted(latencies)[(count - 1) * percentile // 100])
        return self.done


if __name__ == "__main__":
    worker = Worker(int(sys.argv[1]))
    for line in sys.stdin:
        print(worker.obey(*line.split()), flush=True)
    worker.obey("rest")
