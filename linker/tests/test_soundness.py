"""The first seeds of the oracle. `./dev fuzz proofs` tries more."""

import pytest

from oracle import KINDS


@pytest.mark.parametrize(("kind", "seed"), [*((kind, 0) for kind in KINDS), ("cuda", 1)])
def test_what_is_proved_never_faults(bench, kind, seed):
    assert KINDS[kind](bench, seed) > 0
