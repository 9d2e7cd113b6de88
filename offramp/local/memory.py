"""Garbage collector settings for a process that imports many modules at startup."""

import atexit
import gc


def collect_seldom() -> None:
    """By default, a fifth of a command's time goes to scanning modules that are never freed."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
