"""What a check has to tell."""

import enum
from dataclasses import dataclass

from ferrule.check.launches import Array, Incident, Kernel, Launch, Place, Scalar
from ferrule.check.linker import Note
from ferrule.check.units import listed, view_type


class Rule(enum.Enum):
    """Each with its severity, and what it means."""

    FAULT = "error", "A launch that the program has made goes out of bounds, races or deadlocks."
    LEAVES_VIEW = "warning", "A launch accesses memory outside a view, but inside the allocation that the view is of."
    DEPENDS_ON_DATA = "warning", "A launch goes out of bounds if its arrays hold certain values."
    NOT_CHECKED = "warning", "A launch could not be recorded or checked."
    UNTRIED = "untried", "The kernel is wrong for sizes or strides that the program has not tried."
    OVERFLOW = "untried", "The kernel's indices overflow in launches that are larger than the program's."

    @property
    def severity(self) -> str:
        return self.value[0]

    @property
    def key(self) -> str:
        return self.name.lower().replace("_", "-")


@dataclass(frozen=True)
class Finding:
    rule: Rule
    kernel: Kernel
    headline: str
    notes: tuple[Note, ...]
    site: Place
    test: str = ""
    condition: str = ""
    """Under which the kernel is safe, in the contract language."""

    @property
    def place(self) -> Place:
        return (
            next((note.place for note in self.notes if note.place not in (None, self.site)), None) or self.kernel.place
        )

    def identity(self) -> tuple[object, ...]:
        """The launches that show one bug agree in this."""
        return self.rule, self.kernel, self.place, self.condition, self.headline * (self.rule is Rule.NOT_CHECKED)


def describe_launch(launch: Launch) -> tuple[Note, ...]:
    words = []
    for each in launch.arguments:
        if isinstance(each, Array):
            words.append(f"{each.name}: {view_type(each).removesuffix(' align 16')}")
        elif each.value is not None:
            words.append(f"{each.name} = {each.value if isinstance(each, Scalar) else each.text}")
    grid = launch.shape[: max((axis + 1 for axis in range(3) if launch.shape[axis] != 1), default=1)]
    return Note(launch.site, f"launched here, with a grid of {listed(grid)}"), Note(None, f"with {listed(words)}")


def of_incident(incident: Incident) -> Finding:
    name, site = incident.kernel.name, (Note(incident.site, "launched here"),)
    if incident.kind != "fault":
        headline = f"a launch of '{name}' was not recorded: {incident.text}"
        return Finding(Rule.NOT_CHECKED, incident.kernel, headline, site, incident.site, incident.test)
    where, _, what = incident.text.partition(": error: ")
    file, line, _ = ["", "", "", *where.rsplit(":", 2)][-3:]
    access = (Note(Place(file, int(line)), "the access, on the CPU device"),) if line.isdecimal() else ()
    headline = (what or where).removeprefix("kernel ")
    return Finding(Rule.FAULT, incident.kernel, headline, access + site, incident.site, incident.test)
