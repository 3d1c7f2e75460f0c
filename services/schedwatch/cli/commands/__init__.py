"""The commands. A function's parameters are its options, its docstring is its help, and it may return an exit status.

`--help` reads these modules and must answer at once, so each function imports what it needs when it runs.
"""
