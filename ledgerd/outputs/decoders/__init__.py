"""Chooses a decoder by content.

A mask set lists the decoders that it may use, with their versions. A released version never
changes what it returns; a better decoder is a new version beside the old.
"""

from collections.abc import Callable, Mapping

from ledgerd.errors import Problem
from ledgerd.outputs.decoders import compression, ini, json, text
from ledgerd.outputs.node import Node, Undecodable

CURRENT = {"bzip2": 1, "gzip": 1, "ini": 1, "json": 1, "text": 1, "xz": 1}
MAX_BYTES = compression.MAX_BYTES

# In the order in which they are tried.
_FORMATS: dict[str, Callable[[bytes], Node]] = {
    "json": json.decode,
    "ini": ini.decode,
    "text": text.decode,
}
CHOICES = ("auto", *_FORMATS, "bytes")


def decode(data: bytes, decoders: Mapping[str, int], choice: str = "auto") -> tuple[Node, str]:
    """The tree, and the decoders that made it, such as 'xz+ini'."""
    if unknown := decoders.items() - CURRENT.items():
        name, version = min(unknown)
        raise Problem(f"these masks need decoder {name} version {version}. Upgrade ledgerd.")
    data, layers = compression.unwrap(data, decoders)
    failure = Undecodable(f"there is no decoder {choice!r}")
    for name, decoder in _FORMATS.items():
        if name in decoders and choice in ("auto", name):
            try:
                return decoder(data), "+".join([*layers, name])
            except Undecodable as error:
                failure = error
    raise failure
