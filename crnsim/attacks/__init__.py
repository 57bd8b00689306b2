"""Attacks: SimPy processes that falsify reports or transmit. Importing this registers the built-in ones."""

from crnsim.attacks import (
    byzantine,
    emulation,
    hit_and_run,
    invented_band,
    jamming,
    mimic,
    offset,
    random_machine,
    ssdf,
    swing,
    white_box,
)

__all__ = [
    "byzantine",
    "emulation",
    "hit_and_run",
    "invented_band",
    "jamming",
    "mimic",
    "offset",
    "random_machine",
    "ssdf",
    "swing",
    "white_box",
]
