"""Viewers explain why two files of bytes differ. They feed no digest, and may change freely.

A viewer is a module of this package, and a line of `VIEWERS`. One on a library runs in a process
of its own, through `plain.show`. Any other has a `view` that takes a blob and a budget.
"""

import re
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

from ledgerd.formats.nodes import MissingExtra, Node
from ledgerd.formats.sets import Budget
from ledgerd.store.blob import Blob


class Viewer(NamedTuple):
    name: str
    module: str
    library: str
    start: bytes
    """A pattern for the start of a file."""
    is_sure: bool = True
    """Whether a file that starts so can hardly be anything else."""

    def fits(self, blob: Blob) -> bool:
        return re.match(self.start, blob.read(0, 1024), re.DOTALL) is not None

    def tree(self, blob: Blob, budget: Budget) -> Node:
        """Return what the file holds. Raise Undecodable, or Problem if the library fails."""
        budget.limits.check_size(blob.size, "it is over {}")
        module = __package__ + self.module if self.module.startswith(".") else self.module
        if not self.library:
            tree: Node = import_module(module).view(blob, budget)
            return tree
        if not find_spec(self.library):
            raise MissingExtra("that takes the extra `formats`: pip install 'ledgerd[formats]'")
        from ledgerd.formats.decoders.foreign import read_apart

        return read_apart(module, self.name, blob, budget)


_MAP = rb"(?:[\x81-\x8f]|\xde..)[\xa1-\xbf\xd9]"
GZIP = Viewer("gzip", ".gzip", "", rb"\x1f\x8b\x08")
VIEWERS = [
    Viewer("PDF", ".pdf", "pypdf", rb"%PDF-"),
    Viewer("PE", ".pe", "pefile", rb"MZ.{62,1000}PE\0\0"),
    Viewer("Java", ".java", "javatools", rb"\xca\xfe\xba\xbe..\0[\x2d-\xff]"),
    Viewer("JPEG", ".jpeg", "PIL", rb"\xff\xd8\xff"),
    Viewer("MATLAB", ".matlab", "scipy", rb"MATLAB 5\.0 MAT-file"),
    Viewer("MATLAB", "ledgerd.formats.decoders.hdf5_3", "h5py", rb"MATLAB 7\.3 MAT-file"),
    Viewer("ONNX", ".onnx", "onnx", rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", False),
    Viewer("MessagePack", ".msgpack", "msgspec", rb"%b|[\x91-\x9f\xdc\xdd]" % _MAP, False),
    Viewer("debug", ".debug", "", rb"ZLIB\0|(?:[\1\2]\0{3}|\0{3}[\1\2])(?:.{8}|.{20})[x(]", False),
]
