"""What to do at the source, which makes a stronger row than a mask does."""

from ledgerd.outputs.diagnosis.causes import Cause
from ledgerd.outputs.diff.difference import Difference

_GENERAL = {
    Cause.CLOCK: "leave the time out of the output, or fix the clock with SOURCE_DATE_EPOCH if the "
    "program heeds it, or else with faketime",
    Cause.PID: "leave the process ID out of the output",
    Cause.FOLDER: 'write relative paths, or set workdir = "fixed"',
    Cause.ADDRESS: "leave addresses out of the output, or turn ASLR off with `setarch -R`",
    Cause.ORDER: "sort before writing; for Python's sets, set PYTHONHASHSEED",
    Cause.IDS: "seed or number the IDs; `ledgerd diff --relabel` says if only names differ",
    Cause.FLOAT: "use one thread (OMP_NUM_THREADS=1) or deterministic kernels, or round the output",
}
# By cause, words that must all be in the format, path and value, and the cure. The first fits.
_KNOWN = {
    Cause.CLOCK: {
        "<ar> /mtime": "ar -D; for dpkg-deb, set SOURCE_DATE_EPOCH",
        "tar /mtime": "tar --mtime=@$SOURCE_DATE_EPOCH; setuptools' sdist does not heed it",
        "zip /mtime": "set SOURCE_DATE_EPOCH for a wheel; else touch -d the files, zip -X",
        "pyc /source/mtime": "set SOURCE_DATE_EPOCH, and Python writes the source's hash instead",
        "<rpm>": "set SOURCE_DATE_EPOCH, and use_source_date_epoch_as_buildtime to 1",
        "CreationDate": "set SOURCE_DATE_EPOCH, which matplotlib and pdfTeX heed",
        "xml /svg/": "set SOURCE_DATE_EPOCH, which matplotlib heeds",
        "json /cells/ /execution/": "execute the notebook with record_timing=False",
    },
    Cause.IDS: {
        "xml /svg/": "in matplotlib, set rcParams['svg.hashsalt']",
        "json /cells/ /id": "give the notebook's cells IDs of their own",
        "<elf>": "a build ID follows the other bytes, so cure those",
        "bytes /bytes/": "a build ID follows the other bytes, so cure those",
    },
    Cause.ORDER: {
        "tar /#order": "tar --sort=name",
        "zip /#order": "add the members in sorted order",
    },
    Cause.FOLDER: {
        "<elf>": 'compile with -ffile-prefix-map=$PWD=., or set workdir = "fixed"',
        "bytes /bytes/": 'compile with -ffile-prefix-map=$PWD=., or set workdir = "fixed"',
    },
}


def cure_for(cause: Cause, example: Difference) -> str | None:
    form = example.origin.format if example.origin else ""
    value = example.a.text[:300] if example.a else ""
    about = f"<{form}> {example.pointer} {value}"
    for words, cure in _KNOWN.get(cause, {}).items():
        if all(word in about for word in words.split()):
            return cure
    return _GENERAL.get(cause)
