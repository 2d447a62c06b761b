"""Every direction of a layer, and every target."""

from dataclasses import replace

DIRECTIONS = ("forward", "backward_data", "backward_weight")
GFX9 = ("gfx90a", "gfx942", "gfx950")
RADEON = ("gfx1100", "gfx1201")
TARGETS = (*GFX9, *RADEON, "sm_90")


def in_direction(problem, direction):
    if problem.direction == direction:
        return problem
    return replace(problem, direction=direction, transposition=None)
