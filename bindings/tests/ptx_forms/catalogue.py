"""Every form that the devices are compared on."""

from typing import NamedTuple

from ptx_forms import arithmetic, asynchronous, memory, tensor_cores, threads
from ptx_forms.form import Form
from ptx_forms.kernels import BASELINE, WARPGROUP, accepted

WARPGROUP_FAMILIES = asynchronous.WARPGROUP_FAMILIES + tensor_cores.WARPGROUP_FAMILIES
FAMILIES = arithmetic.FAMILIES + memory.FAMILIES + threads.FAMILIES + asynchronous.FAMILIES + tensor_cores.FAMILIES
FAMILIES += WARPGROUP_FAMILIES


class Family(NamedTuple):
    """Forms that can share a kernel."""

    name: str
    architecture: str
    forms: list[Form]

    def in_batches(self, size=120):
        return [self._replace(forms=self.forms[start : start + size]) for start in range(0, len(self.forms), size)]


def catalogue(bench):
    """Each form, under the first architecture that has it."""
    families = []
    for candidates in FAMILIES:
        left = dict.fromkeys(candidates())
        for architecture in (WARPGROUP,) if candidates in WARPGROUP_FAMILIES else (BASELINE, "sm_90"):
            families.append(Family(candidates.__name__, architecture, accepted(bench, list(left), architecture)))
            for form in families[-1].forms:
                del left[form]
    return families
