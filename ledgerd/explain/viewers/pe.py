"""Windows programs and libraries: their headers, what they import and export, and each section."""

from typing import Any

import pefile

from ledgerd.explain.viewers.debug import strings_in
from ledgerd.explain.viewers.plain import show

# The checksum follows from all else.
_NOT_SHOWN = ("Structure", "CheckSum")


def view(data: bytes) -> object:
    program = pefile.PE(data=data)
    exports = getattr(program, "DIRECTORY_ENTRY_EXPORT", None)
    return {
        "header": _fields(program.FILE_HEADER) | _fields(program.OPTIONAL_HEADER),
        "debug": [_debug(one) for one in getattr(program, "DIRECTORY_ENTRY_DEBUG", ())],
        "imports": {
            _text(one.dll): [_text(each.name) or each.ordinal for each in one.imports]
            for one in getattr(program, "DIRECTORY_ENTRY_IMPORT", ())
        },
        "exports": [_text(one.name) or one.ordinal for one in exports.symbols] if exports else [],
        "sections": {_text(one.Name): _contents(one.get_data()) for one in program.sections},
        "overlay": _contents(program.get_overlay() or b""),
    }


def _fields(structure: Any) -> dict[str, object]:
    every = ((key, field) for key, field in structure.dump_dict().items() if key not in _NOT_SHOWN)
    names = {"TimeDateStamp": "timestamp"}
    return {names.get(key, key): getattr(structure, key) for key, _ in every}


def _debug(entry: Any) -> dict[str, object]:
    about = entry.entry
    return {
        "timestamp": entry.struct.TimeDateStamp,
        "pdb": _text(getattr(about, "PdbFileName", None)),
        "guid": getattr(about, "Signature_String", ""),
    }


def _contents(data: bytes) -> dict[str, object]:
    return {"strings": strings_in(data), "data": data}


def _text(name: bytes | None) -> str:
    return (name or b"").rstrip(b"\0").decode(errors="replace")


if __name__ == "__main__":
    show(view)
