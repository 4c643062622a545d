"""Which floats are within a tolerance, in each format."""

import json
import math
import random
import struct
from fractions import Fraction

import numpy as np
import pytest
from judging import database, fetcher, npy, pattern, raw, tarred
from msgspec import structs
from set_2 import groups, held_against, is_within, judged, mask_set, tolerance

from ledgerd.explain.suggestions import covering_tolerance
from ledgerd.formats.judge import Judge
from ledgerd.records import ids


def safetensors(dtype, data, number):
    header = {"w": {"dtype": dtype, "shape": [number], "data_offsets": [0, len(data)]}}
    return struct.pack("<Q", len(text := json.dumps(header).encode())) + text + data


FORMS = {
    "json": lambda x: json.dumps({"step": 1, "loss": [x]}).encode(),
    "jsonl": lambda x: b'{"a": 1}\n{"a": %r}\n' % x,
    "toml": lambda x: b'[run]\nname = "a"\nloss = %r\n' % x,
    "yaml": lambda x: b"run:\n  loss: %r\n" % x,
    "ini": lambda x: b"[run]\nname=a b\nloss=%r\n" % x,
    "xml": lambda x: b'<r loss="%r">%r</r>' % (x, x),
    "csv": lambda x: b"step,loss\n1,%r\n2,0.5\n" % x,
    "quoted csv": lambda x: b'"step","loss"\n"1","%r"\n"2","0.5"\n' % x,
    "decimal comma": lambda x: (b"step;loss\n1;%r\n2;0.5\n" % x).replace(b".", b","),
    "log": lambda x: b"started\nstep 1 loss=%r (lr 0.1)\n" % x,
    "fortran": lambda x: (b" energy %24.16E\n" % x).replace(b"E", b"D"),
    "sqlite": lambda x: database(f"CREATE TABLE t (v); INSERT INTO t VALUES ({x!r});"),
    "npy": lambda x: npy([1.0, x]),
    "big-endian npy": lambda x: npy([1.0, x], dtype=">f8"),
    "scalar npy": npy,
    "complex npy": lambda x: npy([complex(1, x)]),
    "record npy": lambda x: npy([(1, x)], dtype=[("n", "i4"), ("v", "f8")]),
    "safetensors": lambda x: safetensors("F64", struct.pack("<d", x), 1),
    "in a tar": lambda x: tarred({"a.npy": npy([x])}),
}


@pytest.mark.parametrize("form", FORMS)
def test_floats_of_every_format(form):
    write = FORMS[form]
    assert is_within(write(0.7234567), write(0.7234567 * (1 + 9e-7)), rtol=1e-6)
    assert not is_within(write(0.7234567), write(0.7234567 * (1 + 11e-7)), rtol=1e-6)
    assert is_within(write(1.25e-9), write(-3.5e-9), atol=1e-8)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (b'{"n": 1000000000}', b'{"n": 1000000001}'),
        (b'{"n": 1.0}', b'{"n": 1}'),
        (b'{"n": "1.00"}', b'{"n": "1.01"}'),
        (b"took 1000000 steps\n", b"took 1000001 steps\n"),
        (b"version 1.20.3\n", b"version 1.21.3\n"),
        (b"host 10.10.0.1\n", b"host 10.11.0.1\n"),
        (b"commit 12e3456a\n", b"commit 13e3456a\n"),
        (b"loss 1.0 ok\n", b"loss 1.0 no\n"),
        (b"1.0 2.0\n", b"1.0 2.0 2.0\n"),
        (npy([10**9]), npy([10**9 + 1])),
        (npy([1.0], dtype="f4"), npy([1.0], dtype="f8")),
        (npy([[1.0, 1.0]]), npy([[1.0], [1.0]])),
    ],
)
def test_integers_text_shapes_and_types_stay_exact(a, b):
    assert not is_within(a, b, rtol=0.1, atol=0.1)


ODD = [0.0, -0.0, 5e-324, -5e-324, 2.3e-308, 1.0, 1.7e308, -1.7e308, math.inf, -math.inf, math.nan]


def should_be_within(reference, value, rtol, atol):
    if not (math.isfinite(reference) and math.isfinite(value)):
        return repr(reference) == repr(value)
    gap = abs(Fraction(value) - Fraction(reference))
    return gap <= Fraction(atol) + Fraction(rtol) * abs(Fraction(reference))


@pytest.mark.parametrize("form", ["npy", "json", "log", "csv", "scalar npy"])
@pytest.mark.parametrize(("rtol", "atol"), [(1e-6, 0), (0, 1e-300), (0.5, 1e15)])
def test_nan_infinities_signed_zeros_and_subnormals(form, rtol, atol):
    for a in ODD:
        for b in ODD:
            wanted = should_be_within(a, b, rtol, atol)
            assert is_within(FORMS[form](a), FORMS[form](b), rtol, atol) == wanted, (a, b)


def test_every_nan_is_like_another():
    other = struct.unpack("<d", struct.pack("<Q", 0xFFF8000000000001))[0]
    assert judged(npy([math.nan])).digest != judged(npy([other])).digest
    assert is_within(npy([math.nan]), npy([other]), rtol=1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_no_chain_of_small_steps_gets_past_the_reference(seed):
    rng = random.Random(seed)
    write = FORMS[rng.choice(sorted(set(FORMS) - {"fortran"}))]
    rtol, atol = 10.0 ** -rng.randint(3, 9), rng.choice([0, 1e-9])
    reference = value = rng.uniform(-2, 2)
    bound, said = atol + rtol * abs(reference), []
    for _ in range(8):
        last, value = value, value + bound * rng.uniform(0.3, 0.9)
        assert is_within(write(last), write(value), rtol, atol)
        said.append(is_within(write(reference), write(value), rtol, atol))
        assert said[-1] == should_be_within(reference, value, rtol, atol)
    assert said[0]
    assert not said[-1]


@pytest.mark.parametrize("seed", range(10))
def test_one_element_out_of_tolerance_is_found_wherever_it_is(seed):
    rng = np.random.default_rng(seed)
    weights = rng.normal(size=(7, 10_001)).astype(rng.choice(["f4", "f8"]))
    noisy = np.nextafter(weights, np.inf)
    assert is_within(npy(weights), npy(noisy), rtol=1e-6)
    noisy.flat[place := rng.choice([0, 32767, 32768, weights.size - 1])] += 1e-3
    assert not is_within(npy(weights), npy(noisy), rtol=1e-6)
    (found,) = groups(npy(weights), npy(noisy), {"/**": tolerance(1e-6)})
    assert found.example.pointer == "/data/{}/{}".format(*divmod(place, 10_001))


@pytest.mark.parametrize(("dtype", "one"), [("F16", 0x3C00), ("BF16", 0x3F80)])
def test_half_floats(dtype, one):
    a, b = (safetensors(dtype, struct.pack("<H", bits), 1) for bits in (one, one + 1))
    step = 2**-10 if dtype == "F16" else 2**-7
    assert is_within(a, b, rtol=step)
    assert not is_within(a, b, rtol=step * 0.99)


def test_a_tolerance_goes_with_other_masks_and_stays_on_its_path():
    a, b = b"10:00:01 loss 0.50000001\n", b"10:00:02 loss 0.50000002\n"
    assert is_within(a, b, rtol=1e-6, more={"/*": pattern("{time}")})
    a, b = b'{"x": 1.0, "y": 1.0}', b'{"x": 1.0, "y": 1.0000001}'
    first, second = held_against(a, b, {"/x": tolerance(1e-3)})
    assert first.digest != second.digest


@pytest.mark.parametrize(
    "write", [npy, lambda v: json.dumps(v).encode(), lambda v: repr(v)[1:].encode()]
)
def test_what_could_be_turned_to_zero_counts_as_hidden(write):
    output = judged(write([1e-9, -1e-9, 0.0, 1.0]), {"/**": tolerance(atol=1e-6)})
    assert (output.hidden, output.leaves) == (2, 4)


def test_the_largest_difference_is_recorded():
    _, second = held_against(npy([2.0, 100.0]), npy([2.002, 100.01]), {"/**": tolerance(0.01)})
    assert (second.absolute, second.relative) == ("1e-2", "1e-3")


def test_the_references_own_bytes_are_not_decoded():
    data, masks = npy([1.5]), {"/**": tolerance(1e-6)}
    first = judged(data, masks)
    fixed = structs.replace(mask_set(masks), reference=ids.reference_of({"o": first}))
    assert Judge(fixed, fetcher()).output("o", raw(data)).digest == first.digest


@pytest.mark.parametrize("seed", range(20))
def test_the_drafted_tolerance_covers_the_noise_and_a_tenth_of_it_does_not(seed):
    rng = np.random.default_rng(seed)
    weights, size = rng.normal(size=500), 10.0 ** -rng.uniform(7, 13)
    noisy = weights + rng.normal(size=500) * size * (weights if seed % 2 else 1)
    write = npy if seed % 4 < 2 else lambda values: json.dumps(values.tolist()).encode()
    a, b = write(weights), write(noisy)
    mask = covering_tolerance(groups(a, b))
    rtol, atol = float(mask.rtol), float(mask.atol)
    assert is_within(a, b, rtol, atol)
    assert is_within(b, a, rtol, atol)
    assert not is_within(a, b, rtol / 10.01, atol / 10.01)


def test_what_an_atol_covers_does_not_widen_the_rtol():
    def saved(*arrays):
        return tarred({f"{n}.npy": npy(values, dtype="f4") for n, values in enumerate(arrays)})

    found = groups(saved([1e-9], [1e-4], [1]), saved([-2e-9], [1.00005e-4], [1.0000005]))
    assert {one.cause for one in found} == {"float noise"}
    assert covering_tolerance(found) == tolerance(1e-6, 1e-8)
