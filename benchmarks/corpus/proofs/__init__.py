"""Links a sample of the packages' kernels under contracts for all sizes, and reports how many are proved.

`./dev corpus proofs` runs it. The contracts are in ../contracts, and docs/corpus.md says how they were written.
"""

ARCHITECTURES = ("sm_80", "sm_90a")
