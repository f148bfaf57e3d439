"""Prints, as JSON, the nanoseconds of one kernel of examples/producers: as its producer has it, and from a module."""

import json
import struct
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cupy
import numpy as np
import torch
from graph_timing import Launch, time_by_turns

import ferrule

Case = tuple[Launch, Launch, torch.Tensor]
"""The peer, ours, and the array that both write."""


def normal(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=dtype)


def own_cubin(kernel: str, blocks: int, block: tuple[int, ...], *parameters: bytes) -> Launch:
    function = cupy.RawModule(path=f"{kernel}.cubin").get_function(Path(f"{kernel}.entry").read_text())
    arguments = tuple(np.frombuffer(each, [("bytes", np.uint8, len(each))]) for each in parameters)
    return lambda: function(
        (blocks,), block, arguments, stream=cupy.cuda.Stream.from_external(torch.cuda.current_stream())
    )


def warp_array(tensor: torch.Tensor) -> bytes:
    """Of one dimension: its address and its gradient's, four extents, four strides, and the rank."""
    return struct.pack("QQi12xi12xH6x", tensor.data_ptr(), 0, len(tensor), tensor[0].nbytes, 1)


def accelerate(bodies: int = 1 << 16) -> Case:
    positions, masses, velocities = normal(bodies, 3), normal(bodies).abs(), normal(bodies, 3)
    bounds, step = struct.pack("IQQ", bodies, bodies, 1), struct.pack("f", 0.5)
    parameters = bounds, warp_array(positions), warp_array(masses), step, warp_array(velocities)
    ours = partial(ferrule.load("accelerate.fer").accelerate, positions, masses, 0.5, velocities)
    return own_cubin("accelerate", bodies // 256, (256,), *parameters), ours, velocities


def row_norms(rows: int = 1 << 15, columns: int = 4096) -> Case:
    x, y = normal(rows, columns), normal(rows)
    tensors = struct.pack("Qiiq", x.data_ptr(), rows, columns, columns), struct.pack("Qi4x", y.data_ptr(), rows)
    peer = own_cubin("row_norms", rows // 4, (32, 4), *tensors, struct.pack("f", 3))
    return peer, partial(ferrule.load("row_norms.fer").row_norms, x, y, 3.0), y


def matmul() -> Case:
    import matmul as example

    a, b, c = (normal(4096, 4096, dtype=torch.float16) for _ in range(3))
    return partial(example.matmul(64), a, b), partial(ferrule.load("matmul.fer").matmul, a, b, c), c


def transpose(side: int = 8192) -> Case:
    import transpose as example
    from numba_cuda_mlir import cuda

    x, y = normal(side, side), normal(side, side)
    arrays = [cuda.as_cuda_array(each, sync=False) for each in (x, y)]

    def peer() -> None:
        stream = cuda.external_stream(torch.cuda.current_stream().cuda_stream)
        example.transpose[(side // 16, side // 16), (16, 16), stream](*arrays)

    return peer, partial(ferrule.load("transpose.fer").transpose, x, y), y


def result_of(launch: Launch, written: torch.Tensor) -> torch.Tensor:
    written.fill_(1)
    returned = launch()
    return (returned if isinstance(returned, torch.Tensor) else written).clone()


def main() -> None:
    cases: list[Callable[[], Case]] = [accelerate, row_norms, matmul, transpose]
    name, rounds = sys.argv[1], int(sys.argv[2])
    peer, ours, written = next(case for case in cases if case.__name__ == name)()
    torch.testing.assert_close(result_of(ours, written), result_of(peer, written), rtol=1e-3, atol=1e-2)
    print(json.dumps(time_by_turns({f"{name}, its producer's": peer, f"{name} from a module": ours}, rounds)))


if __name__ == "__main__":
    main()
