"""Git's commits, read strictly.

The rules read raw objects, so grafts, replace refs and a library's leniency cannot change a
verdict, and whatever they accept reads the same in stock Git.
"""

import hashlib
import re
from typing import NamedTuple

from ledgerd.records.codec import Malformed

_IDENT = rb"([^<>\n\0]+) <[^<>\n\0]*> (?:0|[1-9][0-9]{0,11}) [+-][0-9]{4}\n"
_COMMIT = re.compile(
    rb"(tree ([0-9a-f]{40})\n((?:parent [0-9a-f]{40}\n)*)author %b" % _IDENT
    + rb"committer %b)((?:[^\n]++\n)*+)\n(.*)" % _IDENT,
    re.DOTALL,
)
_SIGNATURE = re.compile(rb"gpgsig ([^\n]*\n(?: [^\n]*\n)*)")


class Commit(NamedTuple):
    tree: str
    parents: list[str]
    committer: str
    message: bytes
    signature: bytes | None
    other_headers: bytes
    signed_bytes: bytes

    @property
    def time(self) -> int:
        """In seconds, by the committer's clock."""
        return int(self.signed_bytes.split(b"\ncommitter ", 1)[1].split(b"\n", 1)[0].split()[-2])


def object_id(kind: str, data: bytes) -> str:
    return hashlib.sha1(b"%b %d\0%b" % (kind.encode(), len(data), data)).hexdigest()


def parse_commit(data: bytes) -> Commit:
    """Splits a raw commit into its fields and the bytes that were signed. Raises Malformed."""
    if not (match := _COMMIT.fullmatch(data)):
        raise Malformed("it is not a well-formed Git commit")
    head, tree, parents, _, committer, headers, message = match.groups()
    signature = None
    if found := _SIGNATURE.match(headers):
        signature, headers = found[1].replace(b"\n ", b"\n"), headers[found.end() :]
    return Commit(
        tree=tree.decode(),
        parents=parents.decode().split()[1::2],
        committer=committer.decode(errors="replace"),
        message=message,
        signature=signature,
        other_headers=headers,
        signed_bytes=head + headers + b"\n" + message,
    )


def format_commit(
    tree: str, parent: str | None, signer: str, seconds: int, message: str, signature: str = ""
) -> bytes:
    """A raw commit. Without `signature`, these are the bytes to sign."""
    ident = f"{signer} <{signer}> {seconds} +0000"
    lines = [f"tree {tree}", *([f"parent {parent}"] if parent else [])]
    lines += [f"author {ident}", f"committer {ident}"]
    if signature:
        lines.append("gpgsig " + signature.replace("\n", "\n "))
    return "\n".join([*lines, "", message]).encode()
