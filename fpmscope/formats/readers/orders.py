"""The orders in which programs step through a grid of LEDs."""

import math
from typing import Literal

from fpmscope.rig import Board, Led

LedOrder = Literal["rows", "snake", "spiral", "disc"]
GRID_ORDERS: tuple[LedOrder, ...] = ("rows", "snake", "spiral")  # those that visit every LED


def list_leds_in_order(order: LedOrder, rows: int, columns: int) -> list[Led]:
    if order == "spiral":
        return _list_spiral_leds(rows, columns)
    return [
        (row, columns - 1 - step if order == "snake" and row % 2 else step)
        for row in range(rows)
        for step in range(columns)
    ]


def list_disc_leds(board: Board, radius: float) -> list[Led]:
    """The LEDs within `radius` pitches of the board's origin, row by row."""
    return [led for led in board.leds if math.dist(led, board.origin) <= radius + 1e-9]


def compute_disc_radii(board: Board) -> dict[int, float]:
    """The radius of every disc on the board, in pitches, by its LED count."""
    radii = sorted(math.dist(led, board.origin) for led in board.leds)
    counts = {round(radius, 9): count for count, radius in enumerate(radii, start=1)}
    return {count: radius for radius, count in counts.items()}


def _list_spiral_leds(rows: int, columns: int) -> list[Led]:
    """From the centre outward: +x, +y, -x -x, -y -y, and so on."""
    position = complex((columns - 1) // 2, (rows - 1) // 2)
    path = [position]
    for leg in range(2 * max(rows, columns)):
        for _ in range(leg // 2 + 1):
            position += (1, 1j, -1, -1j)[leg % 4]
            path.append(position)
    leds = ((int(point.imag), int(point.real)) for point in path)
    return [(row, column) for row, column in leds if 0 <= row < rows and 0 <= column < columns]
