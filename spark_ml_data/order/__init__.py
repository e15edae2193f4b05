"""Which rows a rank gets at which step. Pure NumPy, no I/O, and nothing else of the package."""
