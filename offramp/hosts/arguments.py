"""Reading the flags with which a program on a host was started, or is to be."""

from collections.abc import Collection, Sequence


def split_flags(words: Sequence[str]) -> list[tuple[str, str | None]]:
    """Gives each flag with its value, whether that follows an equals sign or is the next word."""
    flags: list[tuple[str, str | None]] = []
    for word in words:
        if word.startswith("-"):
            name, equals, value = word.partition("=")
            flags.append((name, value if equals else None))
        elif flags:
            name, earlier = flags[-1]
            flags[-1] = name, word if earlier is None else f"{earlier} {word}"
    return flags


def only_flags(words: Sequence[str], names: Collection[str], keep: bool = True) -> list[str]:
    """With `keep` false, it gives all the others."""
    chosen = (each for each in split_flags(words) if (each[0] in names) == keep)
    return [name if value is None else f"{name}={value}" for name, value in chosen]
