"""Questions for ptxas, which alone knows every architecture and what each one's PTX may hold."""

import functools
import os
import re
import subprocess
from pathlib import Path

from ferrule_producer.model import Target


@functools.cache
def capabilities(ptxas: str) -> set[int]:
    """Those that it can assemble for: 90 for sm_90."""
    text = subprocess.run([ptxas, "--help"], capture_output=True, text=True, check=True).stdout
    return {int(number) for number in re.findall(r"'sm_(\d+)'", text)}


def accepts(ptx: str, target: Target, suffix: str) -> bool:
    """Whether the code is valid for the target's architecture with this suffix. It is only parsed, which is quick."""
    name = f"{target.architecture}{suffix}"
    ptx = re.sub(r"(?m)^\.version .*", ".version {}.{}".format(*divmod(target.ptx_version, 10)), ptx, count=1)
    ptx = re.sub(r"(?m)^\.target .*", f".target sm_{name}", ptx, count=1)
    command = [str(Path(target.toolkit, "bin/ptxas")), "--compile-only", f"-arch=compute_{name}", "-o", os.devnull, "-"]
    text = ptx.encode("ascii", "replace")
    return subprocess.run(command, input=text, capture_output=True, check=False).returncode == 0
