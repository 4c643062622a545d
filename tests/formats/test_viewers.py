"""Viewers explain bytes, on files from their own writers, and never change a verdict."""

import gzip
import io
import subprocess
import zlib

import numpy as np
import pytest
from box import need
from features import hdf5
from judging import fetcher, mask_set, raw, tarred, zipped
from matplotlib.figure import Figure
from msgspec import msgpack
from onnx import helper, numpy_helper
from PIL import Image
from scipy.io import savemat
from set_3 import judged

from ledgerd.explain import viewers, viewing
from ledgerd.explain.comparison import compare
from ledgerd.formats.judge import Judge
from ledgerd.formats.sets import SET_3
from ledgerd.queries.contrast import grouped


def explained(a, b, decode="auto"):
    """The groups by their paths, and the notes."""
    judge = Judge(mask_set((), decode, SET_3), fetcher(a, b))
    walker = compare(judge, {"o": raw(a)}, {"o": raw(b)})
    return {one.path: one for one in grouped(walker.found)}, " ".join(walker.notes)


def saved(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def pdf(text, **notes):
    figure = Figure()
    figure.text(0.1, 0.1, text)
    return saved(
        lambda to: figure.savefig(to, format="pdf", metadata={"CreationDate": None} | notes)
    )


def jpeg(value):
    pixels = np.zeros((32, 32), "u1")
    pixels[8:16, 16:24] = value
    return saved(lambda to: Image.fromarray(pixels).save(to, "jpeg", quality=100))


def model(value):
    weight = numpy_helper.from_array(np.array([1, value], "f4"), "weight")
    return helper.make_model(helper.make_graph([], "g", [], [], [weight])).SerializeToString()


def matlab(value):
    data = saved(lambda to: savemat(to, {"run": {"loss": [1.0, value]}}, do_compression=True))
    return b"MATLAB 5.0 MAT-file".ljust(116) + data[116:]


def matlab_7_3(value):
    data = hdf5(lambda file: file.update(loss=[1.0, value]), userblock_size=512)
    return b"MATLAB 7.3 MAT-file" + data[19:]


VIEWED = {
    "PDF": (lambda n: pdf(f"Accuracy {n}"), "/pages/0/text/0", ['"Accuracy 2"', '"Accuracy 3"']),
    "JPEG": (lambda n: jpeg(50 * n), "/pixels/8/16", ["100", "150"]),
    "ONNX": (model, "/graph/initializer/weight/1", ["2", "3"]),
    "MATLAB": (matlab, "/run/loss/1", ["2.0", "3.0"]),
    "MATLAB 7.3": (matlab_7_3, "/loss/1", ["2.0", "3.0"]),
    "MessagePack": (lambda n: msgpack.encode({"loss": [0.0, n / 1]}), "/loss/1", ["2.0", "3.0"]),
}


@pytest.mark.parametrize("name", VIEWED)
def test_a_viewer_names_the_value_and_offers_no_mask(name):
    make, place, values = VIEWED[name]
    groups, notes = explained(make(2), make(3))
    assert {one.example.pointer: one.example.shown() for one in groups.values()}[place] == values
    assert f"viewed as {name.split()[0]}" in notes
    assert not any(one.drafts for one in groups.values())
    assert judged(make(2)).decoder.startswith("bytes")


def test_bytes_that_a_viewer_finds_the_same_still_differ():
    groups, notes = explained(jpeg(0) + b"\0\1", jpeg(0) + b"\0\2")
    assert [one.cause for one in groups.values()] == ["unknown"]
    assert "all that the viewer shows is the same" in notes


def test_a_damaged_file_is_shown_as_bytes_with_the_reason():
    groups, notes = explained(b"%PDF-1.4\n\0\1", b"%PDF-1.4\n\0\2")
    assert ([*groups], "it is damaged PDF" in notes) == (["/bytes/10-10"], True)


def test_bytes_that_only_start_like_a_format_are_said_to_be_unknown():
    assert "no decoder or viewer" in explained(b"\x92\0\0\0\1", b"\x92\0\0\0\2")[1]


def test_without_its_library_the_answer_names_the_extra(monkeypatch):
    monkeypatch.setattr(viewers, "find_spec", lambda _: None)
    groups, notes = explained(jpeg(1), jpeg(200))
    assert groups
    assert "pip install 'ledgerd[formats]'" in notes


def test_only_some_files_of_an_archive_are_viewed(monkeypatch):
    monkeypatch.setattr(viewing, "MOST_VIEWED", 1)
    a, b = (zipped(dict.fromkeys("xy", msgpack.encode({"v": [0, n]}))) for n in (2, 3))
    groups, notes = explained(a, b)
    assert [*groups] == ["/x/data/v/*", "/y/data/bytes/5-5"]
    assert "only the first 1 files are viewed" in notes


def test_a_date_in_a_pdf_keeps_its_mask_and_gets_the_cure_of_its_own_writer():
    a, b = (pdf("", Creator="x", Producer="x", Subject=f"D:2027010210150{n}") for n in (1, 2))
    (one,) = explained(a, b)[0].values()
    assert (one.cause, bool(one.drafts), "TeX" in str(one.cures)) == ("clock", True, False)


TAR = tarred({"index.js": b"".join(b"exports.v%d=%d;\n" % (n, n) for n in range(3000))})


def deflated(memory):
    packer = zlib.compressobj(9, zlib.DEFLATED, 31, memory)
    return packer.compress(TAR) + packer.flush()


@pytest.mark.parametrize(
    ("other", "layer", "cure"),
    [
        (deflated(5), "the deflate stream", "one build of zlib"),
        (deflated(9)[:9] + b"\x13" + deflated(9)[10:], "header's OS byte (3 against 19)", "byte 9"),
        (deflated(9)[:4] + b"\7" + deflated(9)[5:], "header's time (0 against 7)", "gzip -n"),
        (gzip.compress(TAR + bytes(512), mtime=0), "what is inside", ""),
    ],
    ids=["deflate", "system", "time", "inside"],
)
def test_the_layer_of_a_gzip_that_differs_is_named(other, layer, cure):
    assert layer in explained(deflated(9), other)[1]
    (one,) = explained(deflated(9), other, None)[0].values()
    assert layer in one.example.note
    assert cure in "".join(one.cures)


def built(tmp_path, folder, words, name, text):
    (there := tmp_path / folder).mkdir()
    (there / name).write_text(text)
    subprocess.run([*words, name], cwd=there, check=True)
    return next(path for path in there.iterdir() if path.name != name).read_bytes()


def test_a_class_has_its_methods_and_their_instructions(tmp_path):
    need("javac")
    methods = ['String f() { return "%s"; }', "void g() {}"]
    texts = [
        f"class S {{ {' '.join(methods[::way]) % word} }}" for way, word in [(1, "a"), (-1, "b")]
    ]
    a, b = (built(tmp_path, str(n), ["javac"], "S.java", text) for n, text in enumerate(texts))
    groups, _ = explained(a, b)
    assert groups["/methods"].cause == "order only"
    assert ['"ldc a"', '"ldc b"'] in [one.example.shown() for one in groups.values()]


def test_a_windows_program_has_its_time_and_its_strings(tmp_path, monkeypatch):
    need(gcc := "x86_64-w64-mingw32-gcc")
    sides = []
    for n in (1, 2):
        monkeypatch.setenv("SOURCE_DATE_EPOCH", str(1700000000 + n))
        text = f'#include <stdio.h>\nint main(void) {{ puts("a long word: {"ab"[n - 1] * n}"); }}'
        sides.append(built(tmp_path, str(n), [gcc, "-s"], "m.c", text))
    groups, _ = explained(*sides)
    assert groups["/header/timestamp"].cause == "clock"
    assert groups["/sections/.rdata/strings/*"].example.shown()[1] == '"a long word: bb"'


@pytest.mark.parametrize("options", [[], ["-gz=zlib"]])
def test_a_builds_path_leads_and_what_follows_from_it_is_one_line(tmp_path, options):
    need("gcc")
    text, words = "int main(void) { return 0; }", ["gcc", "-g", *options]
    a, b = (built(tmp_path, name, words, "m.c", text) for name in ("one", "another-" * 9))
    first, rest = explained(a, b)[0].values()
    assert (first.cause, rest.path, first.drafts + rest.drafts) == ("folder", "/**", [])
    assert first.example.shown()[0].endswith("/one")
    assert "-ffile-prefix-map" in first.cures[0]


def test_other_code_is_not_put_down_to_the_path(tmp_path):
    need("gcc")
    text = "int main(void) { return %d; }"
    a, b = (built(tmp_path, "ab" * n, ["gcc", "-g"], "m.c", text % n) for n in (1, 2))
    assert explained(a, b)[0]["/.text/main"].cause == "unknown"
