"""A recording on disk: a file of JSON lines for each process, and the PTX of each compiled kernel."""

import hashlib
import json
import os
import socket
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ferrule._errors import Error
from ferrule._files import replace_file
from ferrule.check.launches import Argument, Array, Code, Constant, Hints, Incident, Kernel, Launch, Place, Scalar

FORMAT = 1
VARIABLE = "FERRULE_RECORDING"
"""In the environment, it names the folder that a process is to record into."""

ARGUMENTS: dict[str, type[Argument]] = {"array": Array, "scalar": Scalar, "constant": Constant}

Event = Launch | Incident


def as_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: as_tuples(each) for key, each in value.items()}
    return tuple(map(as_tuples, value)) if isinstance(value, list) else value


def encode(event: Event) -> str:
    fields = asdict(event)
    if isinstance(event, Launch):
        fields["arguments"] = [[type(each).__name__.lower(), asdict(each)] for each in event.arguments]
    return json.dumps({"format": FORMAT, **fields})


def decode(line: bytes) -> Event:
    fields = as_tuples(json.loads(line))
    if fields.pop("format") != FORMAT:
        raise ValueError("another release of Ferrule has written it")
    fields["kernel"] = Kernel(**fields["kernel"] | {"place": Place(**fields["kernel"]["place"])})
    fields["site"] = Place(**fields["site"])
    if "kind" in fields:
        return Incident(**fields)
    arguments = tuple(ARGUMENTS[kind](**each) for kind, each in fields["arguments"])
    return Launch(
        **fields | {"arguments": arguments, "code": Code(**fields["code"]), "hints": Hints(**fields["hints"])}
    )


class Recording:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.bytes_read: dict[Path, int] = {}

    def add_ptx(self, text: str) -> str:
        digest = hashlib.sha256(text.encode()).hexdigest()[:24]
        replace_file(self.folder / f"{digest}.ptx", text.encode())
        return digest

    def ptx(self, code: Code) -> str:
        return (self.folder / f"{Path(code.ptx).name}.ptx").read_text()

    def add(self, event: Event) -> None:
        """At once, since the launch may well end the process."""
        with (self.folder / f"{socket.gethostname()}-{os.getpid()}.jsonl").open("a") as file:
            print(encode(event), file=file)

    def read(self) -> list[Event]:
        """What has been added since the last call. A line that is still being written waits for the next."""
        events = []
        for path in sorted(self.folder.glob("*.jsonl")):
            with path.open("rb") as file:
                file.seek(self.bytes_read.get(path, 0))
                whole = file.read().rpartition(b"\n")
            self.bytes_read[path] = self.bytes_read.get(path, 0) + len(whole[0] + whole[1])
            try:
                events += [decode(line) for line in whole[0].splitlines()]
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise Error(f"{path} is no recording that can be read: {error}") from None
        return events

    def environment(self) -> dict[str, str]:
        """What makes a Python process record here, and its children too."""
        startup = Path(__file__).absolute().with_name("startup")
        path = os.pathsep.join([str(startup), *filter(None, [os.environ.get("PYTHONPATH")])])
        # Inductor's own launcher would go round Triton's.
        return {VARIABLE: str(self.folder), "PYTHONPATH": path, "TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER": "0"}
