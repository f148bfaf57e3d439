"""Corrects the PTX that Triton makes, for the linker's producer and for the recorder."""

import re


def with_true_lines(ptx: str) -> str:
    """Triton's loads and stores are inline assembly. From 3.9, each line of it counts as a line of the source."""
    return re.sub(
        r"(?s)// begin inline asm.*?// end inline asm", lambda block: re.sub(r"(?m)^\s*\.loc\s.*\n", "", block[0]), ptx
    )
