"""Greedy decoding, in Triton."""

import triton
import triton.language as tl


@triton.jit
def choose(logits, ids, lengths, words, BLOCK: tl.constexpr):
    """Takes the first of a sequence's likeliest words as its next token."""
    sequence = tl.program_id(0)
    row = logits + sequence.to(tl.int64) * words
    best, place = tl.full([BLOCK], -float("inf"), tl.float32), tl.zeros([BLOCK], tl.int32)
    for start in range(0, words, BLOCK):
        word = start + tl.arange(0, BLOCK)
        logit = tl.load(row + word, word < words, -float("inf"))
        place = tl.where(logit > best, word, place)
        best = tl.maximum(logit, best)
    tl.store(ids + sequence, tl.min(tl.where(best == tl.max(best), place, words - 1)))
    tl.atomic_add(lengths + sequence, 1, sem="relaxed")
