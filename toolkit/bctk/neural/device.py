"""Where a network runs, and how a run is made repeatable there."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from bctk.errors import BctError
from bctk.plugin.contracts import Runtime

_WARM_UP_CALLS = 3


def choose_device(name: str = "auto") -> torch.device:
    """The device that `--device` names. `auto` is a CUDA GPU if there is one; a named GPU must exist."""
    name = name.strip().lower()
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    match = re.fullmatch(r"auto|(?:cuda|gpu)(?::(\d+))?", name)
    if not match:
        raise BctError(f"--device must be auto, cpu, cuda or cuda:N; got {name!r}.")
    found = torch.cuda.device_count()
    if int(match[1] or 0) >= found:
        raise BctError(f"--device {name} is not there: PyTorch finds {found} CUDA GPUs. Use --device auto or cpu.")
    return torch.device("cuda", int(match[1]) if match[1] else torch.cuda.current_device())


@contextmanager
def running_on(runtime: Runtime, seed: int = 0) -> Iterator[torch.device]:
    """The runtime's device, with torch's threads, generators and cuDNN set for a repeatable run, then put back."""
    device = choose_device(runtime.device)
    gpus = [device.index] if device.type == "cuda" else []
    cudnn = torch.backends.cudnn
    before = torch.get_num_threads(), cudnn.benchmark, cudnn.deterministic
    with torch.random.fork_rng(gpus), torch.cuda.device(gpus[0] if gpus else -1):
        torch.set_num_threads(max(runtime.threads, 1))
        cudnn.benchmark, cudnn.deterministic = False, True
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        try:
            yield device
        finally:
            torch.set_num_threads(before[0])
            cudnn.benchmark, cudnn.deterministic = before[1:]


def replayed(step: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """`step`, recorded as a CUDA graph after a few calls and replayed from then on; on a CPU, `step` itself.

    The step must read and write the same tensors each time, and never copy to or from the CPU.
    """
    if device.type != "cuda":
        return step
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream(device)
    calls = 0

    def call() -> None:
        nonlocal calls
        calls += 1
        if calls <= _WARM_UP_CALLS:
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
                step()
            torch.cuda.current_stream().wait_stream(side)
            return
        if calls == _WARM_UP_CALLS + 1:
            with torch.cuda.graph(graph, stream=side):  # Records the step without running it.
                step()
        graph.replay()

    return call
