"""TOML in set 2, which is TOML 1.1 on every Python."""

from ledgerd.outputs.decoders.textual import toml
from ledgerd.outputs.decoders.textual.encoding import Reading, Text


def read(text: Text, choice: str) -> list[Reading]:
    import tomli

    return toml.read(text, choice, tomli)
