"""Launches the kernels of attention.tile.cpp."""

import torch

import ferrule

STEP, MAX_SEGMENTS = 128, 64


def count_segments(q: torch.Tensor, longest: int) -> int:
    """How many programs to cut each head's keys among. One leaves that to the clusters of `paged_attention`."""
    programs = q.shape[0] * q.shape[1]
    if not q.is_cuda or not 0 < programs <= 8 or longest < max(4096, 1024 * programs):
        return 1
    sm_count: int = torch.cuda.get_device_properties(q.device).multi_processor_count
    blocks = sm_count * (2 if q.shape[3] <= 64 else 1)
    # With few keys, half as many segments are faster.
    if programs * longest <= 32768:
        blocks //= 2
    return min(blocks // programs, longest // STEP, MAX_SEGMENTS)


def attend(
    kernels: ferrule.Module,
    q: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    pages: torch.Tensor,
    lengths: torch.Tensor,
    out: torch.Tensor,
) -> None:
    segments = count_segments(q, pages.shape[1] * keys.shape[2])
    if segments <= 1:
        kernels.paged_attention(q, keys, values, pages, lengths, out)
        return
    sequences, heads, group, depth = q.shape
    results, weights = (
        q.new_empty(sequences * heads, segments, group, width, dtype=torch.float32) for width in (depth, 1)
    )
    kernels.attend_segments(q, keys, values, pages, lengths, results, weights)
    kernels.merge_segments(results, weights, out)
