import numpy as np

def by_column(matrix: np.ndarray, positions: np.ndarray, rows: int, out: np.ndarray, /) -> None:
    """Fills `out` with `matrix[positions]` as [step, column, row], where a step has `rows` of the int64 positions."""
