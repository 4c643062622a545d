"""Decodes, masks and compares bytes in this process, which is far quicker than a command."""

import io
import tarfile
import zipfile

from ledgerd.explain.comparison import compare
from ledgerd.explain.walk import Walker
from ledgerd.formats.judge import Judge
from ledgerd.formats.parts import unmasked
from ledgerd.formats.select import select_in
from ledgerd.formats.sets import SET_1
from ledgerd.queries.contrast import grouped
from ledgerd.records.ids import sha256
from ledgerd.records.model import Mask, MaskSet
from ledgerd.store.blob import Blob

UNORDERED = Mask(action="unordered")


def pattern(text):
    return Mask(action="pattern", pattern=text)


def mask_set(masks=(), decode="auto", decoders=SET_1, **more):
    """A path alone is an ignore mask."""
    if not isinstance(masks, dict):
        masks = {key: Mask(action="ignore") for key in masks}
    chosen = {"o": decode} if decode else {}
    return MaskSet(masks=masks, decode=chosen, decoders=decoders.versions, **more)


def fetcher(*datas):
    return {sha256(data): Blob.of(data) for data in datas}.__getitem__


def raw(data):
    return unmasked("file", sha256(data), len(data))


def judged(data, masks=(), decode="auto", decoders=SET_1):
    """The output, and each mask's hits."""
    judge = Judge(mask_set(masks, decode, decoders), fetcher(data))
    return judge.output("o", raw(data)), dict(judge.hits)


def differences(a, b, masks=(), decode="auto", decoders=SET_1):
    judge = Judge(mask_set(masks, decode, decoders), fetcher(a, b))
    return compare(judge, {"o": raw(a)}, {"o": raw(b)}, Walker()).found


def agree(a, b, masks=(), decode="auto", decoders=SET_1):
    """Also checks that a difference is always put down to a leaf, and an agreement never."""
    how = masks, decode, decoders
    same = judged(a, *how)[0].digest == judged(b, *how)[0].digest
    found = differences(a, b, *how)
    assert same != bool(found), found
    assert not any(each.note.startswith("they are judged") for each in found)
    return same


def groups(a, b, masks=(), decoders=SET_1):
    return grouped(differences(a, b, masks, decoders=decoders))


def counts(a, b, masks=(), decoders=SET_1):
    return {found.path: found.count for found in groups(a, b, masks, decoders)}


def drafted(found):
    return {
        d.path: UNORDERED
        if d.is_unordered
        else pattern("|".join(d.patterns))
        if d.patterns
        else Mask(action="ignore")
        for each in found
        for d in each.drafts
    }


def leaves(data, path="/**", decoders=SET_1):
    return {at: leaf.text for at, leaf in select_in(Blob.of(data), path, decoders)[0]}


def zipped(members, second=0, method=zipfile.ZIP_DEFLATED, mode=0o644, comment=b""):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.comment = comment
        for name, data in members.items():
            info = zipfile.ZipInfo(name, (2020, 1, 2, 3, 4, second))
            info.external_attr = mode << 16
            archive.writestr(info, data, method)
    return buffer.getvalue()


def tarred(members, **metadata):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, data in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            for key, value in metadata.items():
                setattr(info, key, value)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def database(script):
    import sqlite3

    connection = sqlite3.connect(":memory:")
    connection.executescript(script)
    data = connection.serialize()
    connection.close()
    return data


def npy(values, **options):
    import numpy

    numpy.save(buffer := io.BytesIO(), numpy.array(values, **options))
    return buffer.getvalue()


def zstd(data):
    from ledgerd.formats.decoders.compression import zstd_module

    return zstd_module().compress(data)
