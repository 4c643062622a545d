"""Who owns a file and who may read it, in Windows's security descriptor strings."""

import ctypes
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_ulong, c_void_p, c_wchar_p
from functools import cache
from pathlib import Path

assert sys.platform == "win32"

from ledgerd.system.windows.api import Handle, advapi32, check, closing, kernel32

_SYSTEM, _ADMINISTRATORS, _OWNER = "SY", "BA", "OW"


class _Attributes(ctypes.Structure):
    _fields_ = (("size", c_ulong), ("descriptor", c_void_p), ("is_inherited", c_ulong))


def _text_of(text: c_wchar_p) -> str:
    found = text.value or ""
    kernel32.LocalFree(text)
    return found


@cache
def own_account() -> str:
    token, user, text, query, token_user = Handle(), (c_void_p * 32)(), c_wchar_p(), 8, 1
    check(advapi32.OpenProcessToken(Handle(-1), query, byref(token)))
    with closing(token):
        size = ctypes.sizeof(user)
        check(advapi32.GetTokenInformation(token, token_user, user, size, byref(c_ulong())))
    check(advapi32.ConvertSidToStringSidW(c_void_p(user[0]), byref(text)))
    return _text_of(text)


@contextmanager
def _parsed(text: str) -> Iterator[c_void_p]:
    descriptor = c_void_p()
    parse = advapi32.ConvertStringSecurityDescriptorToSecurityDescriptorW
    check(parse(text, 1, byref(descriptor), None))
    try:
        yield descriptor
    finally:
        kernel32.LocalFree(descriptor)


def _spelt(descriptor: object) -> str:
    """Return a descriptor's owner and access list."""
    text, spell = c_wchar_p(), advapi32.ConvertSecurityDescriptorToStringSecurityDescriptorW
    check(spell(descriptor, 1, 5, byref(text), None))
    return _text_of(text)


@contextmanager
def for_this_account() -> Iterator[object]:
    """Yield the attributes of a new file that inherits nobody from its folder."""
    with _parsed(f"O:{own_account()}D:P(A;;FA;;;{own_account()})") as descriptor:
        yield byref(_Attributes(ctypes.sizeof(_Attributes), descriptor, False))


@cache
def _trusted() -> set[str]:
    """Return this account, as a descriptor spells it, and those that can read anything anyway."""
    with _parsed(f"O:{own_account()}") as descriptor:
        return {_owner_in(_spelt(descriptor)), _SYSTEM, _ADMINISTRATORS, _OWNER}


def _owner_in(text: str) -> str:
    return text.partition("D:")[0].removeprefix("O:")


def _described(path: Path) -> str:
    room = ctypes.create_string_buffer(1 << 17)
    check(advapi32.GetFileSecurityW(str(path), 5, room, len(room), byref(c_ulong())), path)
    return _spelt(room)


def has_trusted_owner(path: Path) -> bool:
    return _owner_in(_described(path)) in _trusted()


def is_private(path: Path) -> bool:
    allowed = re.findall(r"\(A;[^()]*;([^;()]+)\)", _described(path))
    return bool(allowed) and _trusted().issuperset(allowed)  # With no list, anyone may.
