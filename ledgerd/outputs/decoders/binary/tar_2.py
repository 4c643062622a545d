"""tar in set 2: a hard link to a sparse file has that file's data."""

from ledgerd.outputs.decoders.binary import tar
from ledgerd.outputs.decoders.choice import Request
from ledgerd.outputs.node import Node
from ledgerd.store.blob import Blob


def decode(blob: Blob, request: Request) -> Node:
    return tar.decode(blob, request, follows_sparse=True)
