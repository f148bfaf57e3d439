"""Reads the pairs of correct and faulty kernels in linker/tests/*.twins."""

import re
from pathlib import Path
from typing import NamedTuple

from workbench import NUMBA, TRITON

FOLDER = Path(__file__).parents[2] / "linker/tests"


class Twins(NamedTuple):
    name: str
    words: str
    only_warns: bool
    as_source: bool
    text: str

    @property
    def forms(self):
        return ["py"] if self.text.startswith("@") else ["cu"] if self.as_source else ["cu", "ptx"]

    @property
    def architecture(self):
        return "sm_90a" if "hopper.cuh" in self.text else "sm_80"

    def write(self, bench, form, is_faulty):
        source, contract = re.sub(r"@\{(.*?)@(.*?)\}", r"\2" if is_faulty else r"\1", self.text).split("\n---\n")
        if form == "py":
            return bench.write("k.py", source, TRITON if "triton" in source else NUMBA), bench.contract(contract)
        bench.write("hopper.cuh", (FOLDER / "hopper.cuh").read_text())
        return bench.source("k", source, form, self.architecture), bench.contract(contract)


def read_twins(file):
    text = (FOLDER / file).read_text()
    found = re.findall(r"^=== (\w+): (.*?)( warns)?(, as source)?\n((?s:.*?))(?=^===|\Z)", text, re.MULTILINE)
    return {name: Twins(name, words, bool(warns), bool(source), body) for name, words, warns, source, body in found}


TWINS = read_twins("kernels.twins")
PIPELINE_TWINS = read_twins("pipelines.twins")
TRUSTED = "".join(
    f'  trust {subject} "to be seen at work"\n' for subject in ("bounds", "races", "barriers", "initialisation")
)
