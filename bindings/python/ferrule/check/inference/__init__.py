"""From a kernel's launches to a contract for all sizes.

A contract is only a guess, and that is enough: it is proved of the code, and enforced at each launch.

    observations.py   the launches from one line, side by side
    sizes.py          which integers are extents and strides, and the grid's formula
    drafts.py         a variant's contract, as text
    refinement.py     the conditions under which the linker accepts it
"""
