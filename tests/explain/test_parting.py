"""Where two runs part, and one line for each array."""

import json
import re

import numpy as np
import pytest
from judging import npy
from set_2 import groups

from ledgerd.explain.parting import parting

STEADY = [1 + n / 64 for n in range(40)]
DRIFTING = [value + (n >= 12) * 2.0 ** (n - 40) for n, value in enumerate(STEADY)]
SEQUENCES = {
    "/12": lambda v, t: "".join(
        f"10:00:0{t} step {n} loss {x!r}\n" for n, x in enumerate(v)
    ).encode(),
    "/steps/12": lambda v, t: json.dumps({"steps": [{"time": t, "x": x} for x in v]}).encode(),
    "/data/12": lambda v, _: npy([[x] * 9 for x in v]),
    "/r/s[12]": lambda v, _: ("<r>" + "".join(f'<s x="{x!r}"/>' for x in v) + "</r>").encode(),
}


@pytest.mark.parametrize("first", SEQUENCES)
def test_the_first_item_and_the_growth_after_it(first):
    found = parting(groups(SEQUENCES[first](STEADY, 1), SEQUENCES[first](DRIFTING, 2)))
    assert found.first == first
    assert [p.absolute for p in found.points] == pytest.approx([2.0**n for n in range(-28, 0)])


def test_a_folder_of_numbered_saves(empty):
    for side, values in (("a", STEADY), ("b", [*STEADY[:9], *DRIFTING[20:], *STEADY[:11]])):
        for number, value in enumerate(values):
            empty.write(f"{side}/save{number}.json", json.dumps({"units": [1, value]}))
    assert empty.json("diff", "a", "b", code=1)["parting"]["first"] == "/save9.json"
    assert empty.cli("diff", "a", "b", code=1).stdout.splitlines()[1] == "They part at /save9.json."


def test_each_array_is_one_line(empty):
    ones = np.ones((300, 400), "f4")
    np.savez(empty.path / "a.npz", layer1=ones, layer2=ones * 1e-45, layer3=ones)
    np.savez(empty.path / "b.npz", layer1=ones + 3 * 2.0**-23, layer2=ones * -1e-45, layer3=ones)
    found = empty.json("diff", "a.npz", "b.npz", code=1)["groups"]
    assert [(one["count"], one["array"]["ulps"]) for one in found] == [(120_000, 3), (120_000, 2)]
    assert found[0]["size"] == pytest.approx({"absolute": 3 * 2.0**-23, "relative": 3 * 2.0**-23})
    text = empty.cli("diff", "a.npz", "b.npz", code=1).stdout
    assert len(re.findall(r"120,000 of 120,000 float32; .* ULPs", text)) == 2


FRAMES = """
import os, sys
from PIL import Image
drift = int(open(sys.argv[1]).read())
os.mkdir("frames")
for n in range(12):
    image = Image.new("L", (8, 8))
    image.putpixel((2, 3), drift * max(0, n - 3) ** 2)
    image.save(f"frames/{n}.png")
"""


def test_the_site_plots_it_and_shows_the_images(box):
    box.write("draw.py", FRAMES)
    box.steer("0")
    box.declare(f"python draw.py {box.outside}/answer", inputs=["draw.py"], outputs=["frames"])
    box.certify()
    box.steer("1")
    box.run(code=None)
    box.cli("report", "site", code=None)
    (page,) = (
        t for f in (box.path / "site").rglob("*.html") if "<polyline" in (t := f.read_text())
    )
    assert "They part at /4.png of frames" in page
    assert page.count("<circle") == 8
    assert len(set(re.findall(r'src="data:image/png;base64,([^"]+)"', page))) == 4
    assert "frames/4.png. The row: run " in page
