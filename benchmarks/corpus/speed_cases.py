"""The kernels of speed.toml."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Case:
    name: str
    file: str  # PACKAGE:PATH
    contract: str  # from the parameters on
    values: dict[str, Any]
    structs: str = ""
    present: list[str] = field(default_factory=list)
    below: dict[str, int] = field(default_factory=dict)
    memory: dict[str, str] = field(default_factory=dict)
    scale: float = 1.0  # of the random floats

    @property
    def declaration(self) -> str:
        return f"kernel {self.name}{self.contract}\n"


def read_cases() -> list[Case]:
    tables = tomllib.loads(Path(__file__).with_name("speed.toml").read_text())
    for name, table in tables.items():
        if "like" in table:
            tables[name] = dict(tables[table["like"]])
            for old, new in table["replace"].items():
                tables[name]["contract"] = tables[name]["contract"].replace(old, new)
    return [Case(name, **table) for name, table in tables.items()]
