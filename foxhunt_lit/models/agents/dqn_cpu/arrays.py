"""Steps that NumPy has too. Numba's own versions of them are slow to compile, or to run."""

import numpy as np

from foxhunt_lit.models.agents.dqn_cpu.compiling import Floats, Ints, kernel


@kernel
def take(table: Floats, rows: Ints) -> Floats:
    """`table[rows]`."""
    found = np.empty((len(rows), table.shape[1]), np.float32)
    for index in range(len(rows)):
        row = rows[index]
        for column in range(table.shape[1]):
            found[index, column] = table[row, column]
    return found


@kernel
def add_at(table: Floats, rows: Ints, added: Floats) -> None:
    """`table[rows] += added`."""
    for index in range(len(rows)):
        row = rows[index]
        for column in range(table.shape[1]):
            table[row, column] += added[index, column]


@kernel
def places_of(value: int, values: Ints) -> Ints:
    """`np.flatnonzero(values == value)`."""
    places, count = np.empty(len(values), np.int64), 0
    for place in range(len(values)):
        places[count] = place
        count += values[place] == value
    return places[:count]
