"""PDF: what each page says and draws, the document's notes, and its other objects by number."""

import io
from typing import Any

import pypdf
from pypdf import generic

from ledgerd.explain.viewers.plain import lines, show

_OF_STORAGE = ("/Length", "/Filter", "/DecodeParms")


def view(data: bytes) -> object:
    reader = pypdf.PdfReader(io.BytesIO(data))
    pages, shown = [], _numbers(reader.trailer.raw_get("/Info") if reader.metadata else None)
    for page in reader.pages:
        contents = page.get_contents()
        drawn = lines(contents.get_data()) if contents is not None else []
        pages.append({"text": page.extract_text().splitlines(), "drawing": drawn})
        shown |= _numbers(page.raw_get("/Contents") if "/Contents" in page else None)
    numbers = {*reader.xref_objStm, *(number for each in reader.xref.values() for number in each)}
    every = {number: reader.get_object(number) for number in sorted(numbers - shown) if number}
    return {
        "info": {
            key[1:]: _plain(value.get_object()) for key, value in (reader.metadata or {}).items()
        },
        "pages": pages,
        "ID": [one.original_bytes.hex() for one in reader.trailer.get("/ID", ())],
        "objects": {number: _plain(one) for number, one in every.items() if not _is_table(one)},
    }


def _numbers(value: Any) -> set[int]:
    each = value if isinstance(value, list) else [value]
    return {one.idnum for one in each if isinstance(one, generic.IndirectObject)}


def _is_table(value: Any) -> bool:
    """Return whether it only says where other objects are."""
    return isinstance(value, dict) and value.get("/Type") in ("/XRef", "/ObjStm")


def _plain(value: Any) -> object:
    if isinstance(value, generic.IndirectObject):
        return f"object {value.idnum}"
    if isinstance(value, dict):
        fields = {key[1:]: _plain(one) for key, one in value.items() if key not in _OF_STORAGE}
        if isinstance(value, generic.StreamObject):
            fields["stream"] = lines(value.get_data())
        return fields
    return [*map(_plain, value)] if isinstance(value, list) else value


if __name__ == "__main__":
    show(view)
