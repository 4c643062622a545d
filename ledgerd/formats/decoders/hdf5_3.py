"""HDF5 as set 3 reads it: with the bytes around the file, and what NumPy's types do not say."""

from collections.abc import Iterator
from typing import IO, Any

import h5py
import numpy as np
from h5py import h5t

from ledgerd.formats.decoders import foreign
from ledgerd.formats.decoders.foreign import IndexEntry, Spill, as_text
from ledgerd.formats.decoders.hdf5 import Hdf5Reader
from ledgerd.formats.nodes import Undecodable
from ledgerd.store.blob import Blob


def read(_: str, file: IO[bytes], spill: Spill) -> IndexEntry:
    blob = foreign.mapped(file)
    with h5py.File(file, "r") as opened:
        tree, start = _Reader(opened, spill).group(opened, "", 0), opened.userblock_size
    around = {"#userblock": blob.part(0, start), "#trailing": blob.part(_end(blob, start))}
    for key, part in around.items():
        if part.size:
            tree["children"].append((key, foreign.as_bytes(part.chunks(), spill)))
    return tree | {"kind": "hdf5"}


def _end(blob: Blob, start: int) -> int:
    """Return where the file ends, by its superblock, which is at `start`."""
    head = blob.read(start, 128)
    version = head[8]
    width, at = (head[13], 24 + 4 * version) if version < 2 else (head[9], 12)
    base, _, end = (int.from_bytes(head[at + n * width :][:width], "little") for n in range(3))
    return end - base + start


class _Reader(Hdf5Reader):
    def _attributes(self, owner: Any, name: str) -> Iterator[tuple[str, IndexEntry]]:
        # A dataset's own name may have an @ in it.
        own = {f"{name}@{as_text(key)}": key for key in owner.attrs}
        for key, entry in super()._attributes(owner, name):
            tags = _tags(owner.attrs.get_id(own[key]).get_type())
            yield key, entry | {"trait": " ".join([f"attribute at {len(name)}", *tags])}

    def _dataset(self, dataset: Any) -> IndexEntry:
        tags = [*_tags(dataset.id.get_type())]
        return super()._dataset(dataset) | ({"trait": " ".join(tags)} if tags else {})

    def _type_of_items(self, dtype: Any) -> str:
        return super()._type_of_items(dtype).replace(">", "<")

    def _item(self, item: Any, dtype: Any) -> str:
        inner = h5py.check_vlen_dtype(dtype)
        if isinstance(item, np.ndarray):
            if isinstance(inner, np.dtype) and not (inner.hasobject or inner.names):
                item = item.view(inner)  # h5py gives the file's bytes the type of this processor.
            each = inner if isinstance(inner, np.dtype) else dtype.base
            return f"[{', '.join(self._item(one, each) for one in item)}]"
        if isinstance(item, np.void) and dtype.names:
            return f"[{', '.join(self._item(item[name], dtype[name]) for name in dtype.names)}]"
        if type(item) is h5py.Reference and item and self._file[item].name is None:
            raise Undecodable("it has a reference to something that has no name")
        return self._spelt(item)


def _tags(kind: Any) -> Iterator[str]:
    """Yield what a type says beyond NumPy's. Raise Undecodable if h5py would round its values."""
    if isinstance(kind, h5t.TypeOpaqueID):
        yield f"opaque {kind.get_tag()!a}"
    elif isinstance(kind, h5t.TypeBitfieldID):
        yield "bits"
    elif isinstance(kind, h5t.TypeCompoundID):
        for number in range(kind.get_nmembers()):
            yield from (f"{number}: {tag}" for tag in _tags(kind.get_member_type(number)))
    elif isinstance(kind, h5t.TypeArrayID | h5t.TypeVlenID):
        yield from _tags(kind.get_super())
    elif isinstance(kind, h5t.TypeFloatID) and kind.get_fields()[4] > 64:
        raise Undecodable("it has floats of quadruple precision, which h5py may round")


if __name__ == "__main__":
    foreign.serve(read, ", or has something that h5py cannot read")
