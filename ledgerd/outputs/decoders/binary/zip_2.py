"""zip in set 2: one that PyTorch saved is read as a checkpoint."""

from ledgerd.outputs.decoders.binary import torch, zip
from ledgerd.outputs.decoders.choice import Request
from ledgerd.outputs.node import Node
from ledgerd.store.blob import Blob


def decode(blob: Blob, request: Request) -> Node:
    # Such a path names a member, as masks did before there was that decoder.
    names_member = any("~1" in rest[0] or rest[1:2] == ["data"] for rest in request.ahead if rest)
    if request.choice == "auto" and not names_member and torch.is_checkpoint(blob):
        return torch.decode(blob, request)
    return zip.decode(blob, request)
