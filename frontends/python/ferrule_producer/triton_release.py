"""What differs between Triton's releases."""

import re

import triton

OLDEST, NEWEST = (3, 6), (3, 9)
"""Those that the tests have run with. Any other is used as long as it behaves like the nearest of them."""

RELEASE = tuple(int(number) for number in re.findall(r"\d+", triton.__version__)[:2])

DESCRIPTOR_FLAGS = 1 if RELEASE < (3, 7) else 2
"""How many booleans come with a descriptor on a GPU without TMA: pad with NaN, and since 3.7 round to tf32."""


def notes() -> list[str]:
    """For any failure, since an unknown release may be its cause."""
    if OLDEST <= RELEASE <= NEWEST:
        return []
    oldest, newest = ("{}.{}".format(*release) for release in (OLDEST, NEWEST))
    return [f"this is Triton {triton.__version__}, and Ferrule knows Triton {oldest} to {newest}"]
