"""A frontend's manifest: how its sources are spelled and built. docs/conformance.md specifies the format."""

import fnmatch
import json
import re
import textwrap
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ferrule_conformance.values import SCALARS

FOLDER = Path(__file__).parent / "frontends"
BUILT_IN = [
    "simt",
    "tile",
    "cuda",
    "ptx",
    "bitcode",
    "triton",
    "numba",
    "rust",
    "numba-mlir",
    "warp",
    "cute",
    "tilelang",
]
HOST = "host"
"""The caller in the launch cases."""
ROLES = ("caller", "callee", "kernel")
PLACEHOLDER = re.compile(r"\$(?:\$|([a-z]+)|\{([a-z]+)\})")

KEYS = {"format": int, "name": str, "title": str, "extends": str, "ending": str, "output": str}
KEYS |= dict.fromkeys(["roles", "programs", "check", "build", "own_contracts"], list)
KEYS |= dict.fromkeys(["types", "syntax", "lacks", "caller_lacks", "callee_lacks", "kernel_lacks"], dict)


class UsageError(Exception):
    """The command line, a manifest or the machine is at fault."""


class InexpressibleError(Exception):
    """A frontend has no way to say this."""


def substitute(template: str, values: dict[str, str]) -> str:
    """A value of several lines is indented as far as the line that it goes into."""

    def fill(found: re.Match[str]) -> str:
        key = found[1] or found[2]
        if key is None:
            return "$"
        if key not in values:
            raise UsageError(f"there is no ${key} for {template.strip()!r}, only {', '.join(f'${k}' for k in values)}")
        line = template[template.rfind("\n", 0, found.start()) + 1 :]
        return values[key].replace("\n", "\n" + " " * (len(line) - len(line.lstrip(" "))))

    return PLACEHOLDER.sub(fill, template)


def matches(name: str, pattern: str) -> bool:
    """A pattern also takes in what lies below it: "scalar/f16" matches "scalar/f16/bits"."""
    return fnmatch.fnmatchcase(name, pattern) or fnmatch.fnmatchcase(name, f"{pattern}/*")


@dataclass(frozen=True)
class Frontend:
    name: str
    title: str
    ending: str
    output: str
    roles: list[str]
    programs: list[str]
    check: list[str]
    build: list[str]
    own_contracts: list[str]
    types: dict[str, str]
    syntax: dict[str, str]
    lacks: dict[str, str]
    caller_lacks: dict[str, str]
    callee_lacks: dict[str, str]
    kernel_lacks: dict[str, str]
    folder: Path
    """Where its manifest lies."""
    python: str | None = None
    """The interpreter that has its producer, if that is not the suite's own."""

    def say(self, template: str, /, **values: object) -> str:
        if template not in self.syntax:
            raise InexpressibleError(f"{self.title} has no template '{template}'")
        try:
            text = textwrap.dedent(self.syntax[template]).strip("\n")
            return substitute(text, {key: str(value) for key, value in values.items()})
        except UsageError as error:
            raise UsageError(f"the template '{template}' of '{self.name}': {error}") from None

    def scalar(self, scalar: str) -> str:
        if not self.types.get(scalar):
            raise InexpressibleError(f"{self.title} has no {scalar}")
        return self.types[scalar]

    def refuse_what_it_lacks(self, case: str, role: str) -> None:
        if role not in self.roles:
            raise InexpressibleError(f"{self.title} cannot be a {role}")
        for pattern, reason in (self.lacks | getattr(self, f"{role}_lacks")).items():
            if matches(case, pattern):
                raise InexpressibleError(reason)


def read_table(path: Path) -> dict[str, Any]:
    try:
        raw = path.read_bytes()
        table = tomllib.loads(raw.decode(json.detect_encoding(raw)))
    except OSError as error:
        raise UsageError(f"cannot read '{path}': {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise UsageError(f"'{path}' is not valid TOML: {error}") from None
    for key, value in table.items():
        if key not in KEYS:
            raise UsageError(f"'{path}' has the unknown key '{key}'; the keys are {', '.join(KEYS)}")
        parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
        if not isinstance(value, KEYS[key]) or not all(isinstance(part, str) for part in parts):
            wanted = {int: "a number", str: "a string", list: "a list of strings", dict: "a table of strings"}
            raise UsageError(f"'{key}' in '{path}' must be {wanted[KEYS[key]]}")
    if table.pop("format", None) != 1:
        raise UsageError(f"'{path}' must say 'format = 1'")
    return table


def defaults() -> Frontend:
    return Frontend(**read_table(FOLDER / "defaults.toml"), folder=FOLDER)


def load(path: Path, known: dict[str, Frontend]) -> Frontend:
    """A manifest says what differs from the frontend that it extends, or else from C."""
    table = read_table(path)
    for key in ("name", "ending"):
        if key not in table and (key == "name" or "extends" not in table):
            raise UsageError(f"'{path}' has no '{key}'")
    if not re.fullmatch(r"[a-z][a-z0-9_-]*", table["name"]) or table["name"] in (*known, HOST):
        raise UsageError(f"the name in '{path}' must be a new one, of small letters, digits, '_' and '-'")
    parent = table.pop("extends", None)
    if parent is not None and parent not in known:
        raise UsageError(f"'{path}' extends '{parent}', which is none of {', '.join(known)}")
    base = known[parent] if parent else defaults()
    allowed = {"types": SCALARS, "roles": ROLES, "own_contracts": ("kernel", "device"), "syntax": templates()}
    for key, names in allowed.items():
        for name in table.get(key, ()):
            if name not in names:
                raise UsageError(f"'{key}' in '{path}' has '{name}', which is none of {', '.join(names)}")
    for key in ("ending", "output"):
        if not re.fullmatch(r"(\.[\w+-]+)*", table.get(key, "")):
            raise UsageError(f"'{key}' in '{path}' must be a file's ending, such as '.bc'")
    merged = {key: getattr(base, key) | value if isinstance(value, dict) else value for key, value in table.items()}
    return replace(base, **{"title": table["name"], "folder": path.absolute().parent} | merged)


def templates() -> list[str]:
    """CUDA C++ can say everything."""
    names = [name for file in ("defaults", "cuda") for name in read_table(FOLDER / f"{file}.toml")["syntax"]]
    return [*names, "declared_array", "declared_mutable_array"]


def load_all(others: list[Path]) -> dict[str, Frontend]:
    known: dict[str, Frontend] = {}
    for path in [*(FOLDER / f"{name}.toml" for name in BUILT_IN), *others]:
        frontend = load(path, known)
        known[frontend.name] = frontend
    return known
