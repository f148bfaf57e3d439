"""`ferrule check`: from the launches of an unedited program to findings, contracts and a module.

    recording/   runs inside the program, and writes each distinct launch with its PTX to a folder
    inference/   guesses from those launches a contract for all sizes
    checker.py   has the linker prove the guess, or else each launch, and report.py says what came of it

Only the recording needs Triton, Numba or CuPy. The rest drives the `ferrule` command as any user would.
"""
