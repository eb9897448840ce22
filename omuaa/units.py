"""Decibels. With milliwatts as the ratio, they are dBm."""

import math


def from_db(decibels: float) -> float:
    return math.pow(10, decibels / 10)


def to_db(ratio: float) -> float | None:
    """None for no power at all, since JSON has no minus infinity."""
    return 10 * math.log10(ratio) if ratio > 0 else None
