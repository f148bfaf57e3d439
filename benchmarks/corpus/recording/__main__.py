"""python -m corpus.recording WORKLOAD first|typical LAUNCHES.json"""

import importlib
import json
import sys
import traceback
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import triton
from torch.utils._python_dispatch import TorchDispatchMode

from .recorder import first_config, record_launches, typical_config


def stand_in_for_gpu() -> None:
    """Answers the few questions that host code asks without looking for a GPU first. The answers are an H100's."""
    torch.Tensor.is_cuda = True
    torch.cuda.get_device_properties = lambda device=None: SimpleNamespace(multi_processor_count=132)
    torch.cuda.get_device_capability = lambda device=None: (9, 0)


def stand_in_for_driver() -> None:
    """fla chooses its tiles and configs by the GPU that Triton's driver reports, some of them as it is imported."""
    properties = {"max_shared_mem": 232448, "multiprocessor_count": 132}
    driver = SimpleNamespace(
        utils=SimpleNamespace(get_device_properties=lambda device: properties),
        get_current_target=lambda: SimpleNamespace(backend="cuda", arch=90),
    )
    triton.runtime.driver.set_active(driver)
    torch.cuda.device_count = lambda: 1
    torch.cuda.get_device_name = lambda device=None: "NVIDIA H100"
    torch.cuda.get_device_capability = lambda device=None: (9, 0)


class SkipArithmetic(TorchDispatchMode):  # type: ignore[misc]
    """Only shapes reach a contract, so matrix products and random weights, which take a CPU minutes, are zeros.

    So is uninitialised memory. No kernel fills it, and host code that branches on it must go the same way in each run.
    """

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = operator.overloadpacket.__name__, kwargs or {}
        if name in ("mm", "bmm", "addmm") and operator is operator.overloadpacket.default:
            left, right = args[-2:]
            return left.new_zeros(*left.shape[:-1], right.shape[-1])
        if name == "uniform_" and args[0].numel() > 2**16:
            return args[0].zero_()
        result = operator(*args, **kwargs)
        return result.zero_() if "empty" in name else result


def run_backward(outputs: Any) -> None:
    outputs = outputs if isinstance(outputs, tuple | list) else [outputs]
    tensors = [each for each in outputs if isinstance(each, torch.Tensor) and each.requires_grad]
    if tensors:
        torch.autograd.backward(tensors, [torch.randn_like(each) for each in tensors])


def main(workload: str, configs: str, output: str) -> None:
    launches = record_launches(typical_config if configs == "typical" else first_config)
    if configs == "typical":
        stand_in_for_driver()
    calls = importlib.import_module(f".{workload}", __package__).calls()
    stand_in_for_gpu()
    # Some host code is under torch.compile, which would build C++ for the CPU.
    torch.compiler.set_stance("force_eager")
    for name, call in calls.items():
        torch.manual_seed(0)
        try:
            with SkipArithmetic():
                run_backward(call())
        except Exception:
            # Some need a GPU or another package. The launches up to that point still count.
            print(f"{name} stopped early:\n{traceback.format_exc(limit=-2)}", file=sys.stderr)
    Path(output).write_text(json.dumps([asdict(launches[key]) for key in sorted(launches)], indent=1))


main(*sys.argv[1:])
