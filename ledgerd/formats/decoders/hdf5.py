"""HDF5, and so NetCDF-4: `/<group>/<dataset>/<i>/<j>`, with attributes as `<dataset>@<name>`.

No link is followed, and no other file is opened.
"""

import math
from collections.abc import Iterator
from typing import IO, Any, cast

import h5py
import numpy as np

from ledgerd.formats.decoders.foreign import IndexEntry, Spill, SpilledBytes, as_text, note, serve
from ledgerd.formats.nodes import Undecodable

_SLAB = 32 << 20
# Deflate, shuffle, Fletcher, N-bit, scale-offset and LZF: those that every h5py has.
_FILTERS = {1, 2, 3, 5, 6, 32000}
_WRITER = "_NCProperties"


def read(_: str, file: IO[bytes], spill: Spill) -> IndexEntry:
    with h5py.File(file, "r") as opened:
        return Hdf5Reader(opened, spill).group(opened, "", 0) | {"kind": "hdf5"}


class Hdf5Reader:
    def __init__(self, file: Any, spill: Spill) -> None:
        self._file, self._spill, self._members = file, spill, 0
        self._seen = {file["/"].id: "/"}

    def group(self, group: Any, path: str, depth: int) -> IndexEntry:
        self._spill.limits.check_depth(depth)
        children = list(self._attributes(group, ""))
        for raw in sorted(group.id):
            self._count_one()
            name, link = as_text(raw), group.id.links.get_info(raw).type
            if link != h5py.h5l.TYPE_HARD:
                children.append((name, note(f"link to {group.id.links.get_val(raw)!a}")))
            else:
                children += self._member(group[raw], name, f"{path}/{name}", depth)
        return {"kind": "object", "children": children}

    def _member(
        self, member: Any, name: str, path: str, depth: int
    ) -> list[tuple[str, IndexEntry]]:
        if member.id in self._seen:
            return [(name, note(f"the same as {self._seen[member.id]}"))]
        self._seen[member.id] = path
        if isinstance(member, h5py.Group):
            return [(name, self.group(member, path, depth + 1))]
        is_data = isinstance(member, h5py.Dataset)
        entry = self._dataset(member) if is_data else note(_type(member.dtype))
        return [(name, entry), *self._attributes(member, name)]

    def _count_one(self) -> None:
        self._members += 1
        self._spill.limits.check_members(self._members)

    def _attributes(self, owner: Any, name: str) -> Iterator[tuple[str, IndexEntry]]:
        for key in sorted(set(owner.attrs) - {_WRITER}, key=as_text):
            self._count_one()
            described, value = owner.attrs.get_id(key), owner.attrs[key]
            if isinstance(value, str | bytes):
                entry = note(value)
            else:
                dtype = described.dtype
                whole = [] if described.shape is None else [np.asarray(value, dtype.base)]
                entry = self._values(dtype, described.shape, iter(whole))
            yield f"{name}@{as_text(key)}", entry

    def _dataset(self, dataset: Any) -> IndexEntry:
        made = dataset.id.get_create_plist()
        if dataset.is_virtual or made.get_external_count():
            raise Undecodable(f"dataset {dataset.name!r} is stored in other files")
        if {made.get_filter(n)[0] for n in range(made.get_nfilters())} - _FILTERS:
            raise Undecodable(f"dataset {dataset.name!r} needs a plug-in to be read")
        elements = max(dataset.size or 0, math.prod(dataset.chunks or ()))
        self._spill.expect(dataset.dtype.itemsize * elements)
        return self._values(dataset.dtype, dataset.shape, _slabs(dataset, ()))

    def _values(
        self, dtype: Any, shape: tuple[int, ...] | None, slabs: Iterator[Any]
    ) -> IndexEntry:
        if shape is None:
            return note(f"empty {_type(dtype)}")
        data, shape, dtype = SpilledBytes(self._spill), (*shape, *dtype.shape), dtype.base
        if not dtype.hasobject:
            for slab in slabs:
                data.add(slab.tobytes())
            described = repr(np.lib.format.dtype_to_descr(np.lib.format.drop_metadata(dtype)))
            return {"dtype": described, "shape": shape, "data": data.place(), "text": _names(dtype)}
        self._spill.limits.check_leaves(math.prod(shape))
        lengths = SpilledBytes(self._spill)
        for item in (item for slab in slabs for item in slab.flat):
            spelt = as_text(item) if isinstance(item, bytes | str) else self._item(item, dtype)
            text = spelt.encode(errors="surrogateescape")
            lengths.add(len(text).to_bytes(8, "little"))
            data.add(text)
        kind = f"array string {'x'.join(map(str, shape))}"
        places = {"lengths": lengths.place(), "data": data.place()}
        return {"kind": kind, "text": self._type_of_items(dtype), **places}

    def _type_of_items(self, dtype: Any) -> str:
        return _type(dtype)

    def _item(self, item: Any, dtype: Any) -> str:
        return self._spelt(item)

    def _spelt(self, item: Any) -> str:
        """Return an item of varying length as text. A reference is the path of its target."""
        if isinstance(item, h5py.RegionReference):
            raise Undecodable("it has a reference to a region, which is not read")
        if isinstance(item, h5py.Reference):
            return f"-> {self._file[item].name!a}" if item else "-> nothing"
        if isinstance(item, np.ndarray) or (isinstance(item, np.void) and item.dtype.names):
            return f"[{', '.join(map(self._spelt, cast(Any, item)))}]"
        value = item.item() if isinstance(item, np.generic) else item
        is_plain = isinstance(value, bytes | str | int) or (type(value) is float and value == value)
        return ascii(value) if is_plain else item.tobytes().hex()


def _slabs(dataset: Any, at: tuple[int, ...]) -> Iterator[Any]:
    if not dataset.shape:
        yield np.asarray(dataset[...], dataset.dtype.base)
        return
    length, *inner = dataset.shape[len(at) :]
    size = math.prod(inner) * dataset.dtype.itemsize
    step = max(1, _SLAB // max(size, 1))
    for start in range(0, length if size else 0, step):
        if size > _SLAB and inner:
            yield from _slabs(dataset, (*at, start))
        else:
            yield dataset[(*at, slice(start, start + step))]


def _type(dtype: Any) -> str:
    if dtype.names:
        return ", ".join(f"{name!a}: {_type(dtype[name])}" for name in dtype.names)
    inner = h5py.check_vlen_dtype(dtype)
    if inner is not None:
        return "text" if inner in (str, bytes) else f"list of {_type(inner)}"
    return f"{dtype.base.str} {dtype.shape or ''} {_names(dtype)}".strip()


def _names(dtype: Any) -> str:
    """Return the names of an enumeration's values, as text."""
    if dtype.names:
        return "".join(_names(dtype[name].base) for name in dtype.names)
    named = h5py.check_enum_dtype(dtype)
    return ascii(sorted((name, int(value)) for name, value in named.items())) if named else ""


if __name__ == "__main__":
    serve(read)
