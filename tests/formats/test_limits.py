"""Past a limit, a file is compared by its bytes or its lines, and the record says why."""

import gzip
import tracemalloc

import pytest
from judging import agree, judged, npy, pattern, tarred, zipped

from ledgerd.formats import patterns
from ledgerd.formats.sets import SET_2, Limits
from ledgerd.records.ids import sha256
from ledgerd.store.blob import Blob

LAUGHS = b'<!DOCTYPE a [<!ENTITY a "ha"><!ENTITY b "&a;&a;">]><a>&b;</a>'
SLOW = r"(a+)+b"


def nested(pack, times):
    data = b"a"
    for _ in range(times):
        data = pack(data)
    return data


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: gzip.compress(bytes(9 << 20)), "it unpacks to over 1 MiB"),
        (lambda: zipped(dict.fromkeys("abc", bytes(600_000))), "it unpacks to over 1 MiB"),
        (lambda: gzip.compress(b"\n" * 900_000), "leaves"),
        (lambda: nested(gzip.compress, 9), "it is compressed more than 8 times"),
        (lambda: nested(lambda data: zipped({"z": data}), 10), "it has archives over 8 deep"),
        (lambda: tarred({str(n): b"" for n in range(11)}), "it has over 10 members"),
        (lambda: b"a" * (3 << 20), "it has a line of over 2 MiB"),
    ],
)
def test_it_is_compared_by_its_bytes(make, says, monkeypatch):
    for name, value in {"UNPACKED_BYTES": 1 << 20, "LINE_BYTES": 2 << 20, "MEMBERS": 10}.items():
        monkeypatch.setattr(Limits, name, value)
    monkeypatch.setattr(Limits, "WHOLE_LEAVES", 1000)
    output, hits = judged(data := make(), ["/**/x"])
    assert (output.digest, output.raw, hits) == (sha256(data), sha256(data), {"/**/x": 0})
    assert output.decoder.startswith("bytes (") and says in output.decoder


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (b"[" * 101 + b"[]" + b"]" * 101, "it nests over 100 deep"),
        (b"[" * 100_000, "it nests over 100 deep"),
        (b"<a>" * 5000 + b"</a>" * 5000, "it nests over 100 deep"),
        (b"a: " + b"[" * 200 + b"]" * 200, "it nests over 100 deep"),
        (b"a = " + b"[" * 5000 + b"]" * 5000, "it nests over 100 deep"),
        (b"a." * 5000 + b"a = 1", "it nests over 100 deep"),
        (b"[" + b"1," * 2000 + b"1]", "it has over 1,000 leaves"),
        (LAUGHS, "it declares an XML entity in terms of another"),
        (
            b'<!DOCTYPE a [<!ENTITY a "%b">]><a>%b</a>' % (b"a" * 9999, b"&a;" * 9999),
            "its XML entities may expand to over 4 MiB",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_is_compared_by_its_lines(data, says, monkeypatch):
    monkeypatch.setattr(Limits, "WHOLE_LEAVES", 1000)
    assert judged(data)[0].decoder == f"text ({says})"


def test_what_is_just_within_the_limits_decodes_and_compares():
    a, b = (b"[" * 100 + n + b"]" * 100 for n in (b"1", b"2"))
    for _ in range(7):
        a, b = tarred({"t": a}), tarred({"t": b})
    assert not agree(a, b, ["/**/x"])
    assert agree(a, b, {"/**": pattern("[12]")})


def test_a_reading_that_is_past_a_limit_leaves_the_others(monkeypatch):
    monkeypatch.setattr(Limits, "CELL_BYTES", 100_000)
    log = b'a,b\n"unfinished\n' + b"pid=1, and more\n" * 20_000
    assert judged(log, {"/*": pattern("{pid}"), "/*/x": pattern("x")})[1]["/*"] == 20_000


def test_yaml_aliases_are_not_expanded():
    lines = [
        b"a0: &a0 [x, x]",
        *(b"a%d: &a%d [*a%d, *a%d]" % (n + 1, n + 1, n, n) for n in range(60)),
    ]
    assert judged(b"\n".join(lines))[0].leaves == 122


def test_an_array_of_no_elements_and_many_rows():
    import numpy

    assert judged(npy(numpy.zeros((10**12, 0))))[0].decoder == "npy"


def test_a_pattern_that_backtracks_is_stopped(monkeypatch):
    monkeypatch.setattr(patterns, "SECONDS", 0.2)
    output, _ = judged(data := b"a" * 99, {"/*": pattern(SLOW)})
    assert output.digest == sha256(data)
    assert output.decoder.startswith("bytes (a pattern takes too long: (a+)+b")


@pytest.mark.parametrize(
    "keys", [{"fail_on": SLOW}, {"masks": {"/*": {"pattern": SLOW, "why": "x"}}}]
)
def test_a_slow_pattern_leaves_the_run_unjudged_and_its_hashes_are_recorded(box, keys):
    box.declare(f"echo {'a' * 99}", **keys)
    said = box.json("run", "p", code=2)
    assert "a pattern takes too long" in said["error"]["message"]
    assert said["runs"][0]["outputs"]["stdout"]["raw"] == sha256(b"a" * 99 + b"\n")
    box.assert_sound()


def test_a_folder_with_more_files_than_descriptors(empty):
    for side in (b"a", b"b"):
        for n in range(100):
            empty.write(f"{side.decode()}/{n}.xml", b'<r t="%b">1</r>' % side)
            empty.write(f"{side.decode()}/{n}.tar", tarred({"m": side}))
    few = ["sh", "-c", 'ulimit -n 50; exec ledgerd "$@"', "-"]
    check = ["check", "--gap=0", "-i", "a", "-o", "o", "--mask", "/*/r/@t"]
    assert "repeats" in empty.sh(*few, *check, "--", "cp", "-r", "a", "o").stdout
    assert "in 200 places" in empty.sh(*few, "diff", "a", "b", code=1).stdout


def test_a_file_that_is_replaced_is_not_read_as_the_one_that_was_hashed(tmp_path):
    (path := tmp_path / "f").write_text("a")
    blob = Blob.of(path)
    (other := tmp_path / "g").write_text("b")
    other.replace(path)
    with pytest.raises(OSError, match="replaced"):
        blob.read()


def test_logs_are_searched_across_windows(monkeypatch):
    monkeypatch.setattr(patterns, "LOG_WINDOW", 100)
    monkeypatch.setattr(patterns, "LOG_OVERLAP", 20)
    log = Blob.of("".join(f"n={n}\n" for n in range(200)).encode())
    assert patterns.last_value(r"^n=(\d+)$", log) == "199"
    assert patterns.last_value(r"^n=(1)$", log) == "1"
    for n in range(199):
        assert patterns.first_failure(rf"^n={n}\nn={n + 1}$", lambda _: log) == (
            f"fail_on matched line {n + 1} of stdout",
            f"n={n}",
        )


@pytest.mark.parametrize(
    ("head", "line", "masks"),
    [
        (b"", b"[1] pid=7 %b\n", {"/*": pattern("{pid}")}),
        (b"pid,text\n", b"7,%b\n", ["/*/pid"]),
        (b"", b'{"pid":7,"text":"%b"}\n', ["/*/pid"]),
    ],
    ids=["text", "csv", "jsonl"],
)
def test_memory_does_not_grow_with_a_stream(head, line, masks):
    data = gzip.compress(tarred({"log": head + line % (b"x" * 2000) * 24_000}), 1)
    masks = (
        {f"/log/data{k}": masks[k] for k in masks}
        if isinstance(masks, dict)
        else [f"/log/data{masks[0]}"]
    )
    tracemalloc.start()
    try:
        hits = judged(data, masks, None)[1]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert list(hits.values()) == [24_000]
    assert peak < 24 << 20


def _many_members():
    data = zipped({"a": b""})
    start, end = data.index(b"PK\1\2"), data.index(b"PK\5\6")
    size = (30_000 * (end - start)).to_bytes(4, "little")
    return data[:start] + data[start:end] * 30_000 + data[end : end + 12] + size + data[end + 16 :]


@pytest.mark.parametrize(
    ("make", "decode", "says"),
    [
        (lambda: b"<r>" + b"<a>1</a>" * 210_000 + b"</r>", "xml", "over 200,000 leaves"),
        (lambda: b"<r>" + b"<a>1</a>" * 190_000 + b"<a>" * 200, "xml", "nests over 100"),
        (lambda: b"[" + b"[1, 2]," * 90_000 + b"[" * 200 + b"]" * 201, "json", "nests over 100"),
        (lambda: b"- 1\n" * 210_000, "yaml", "over 200,000 leaves"),
        (lambda: b"a = [" + b"1," * 210_000 + b"]", "toml", "over 200,000 leaves"),
        (_many_members, "zip", "over 29,000 members"),
    ],
    ids=["xml", "deep xml", "deep json", "yaml", "toml", "zip"],
)
def test_a_limit_is_met_before_the_tree_is_in_memory(make, decode, says, monkeypatch):
    monkeypatch.setattr(Limits, "WHOLE_LEAVES", 200_000)
    monkeypatch.setattr(Limits, "MEMBERS", 29_000)
    data = make()
    judged(b"", decode=decode, decoders=SET_2)
    tracemalloc.start()
    try:
        decoder = judged(data, decode=decode, decoders=SET_2)[0].decoder
        assert says in decoder
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
