"""Runs `ferrule check` on unedited programs: Liger's own tests, the same with seeded bugs, and those in programs/.

`./dev corpus check` runs it.
"""

from .. import ROOT

FOLDER = ROOT / "check"
