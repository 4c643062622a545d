"""However a file was saved, a mask finds the same field, and the way it was saved still shows."""

import pytest
from judging import agree, judged, leaves, pattern

SAVED = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "UTF-16 unmarked": lambda text: text.encode("utf-16-le"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "Latin-1": lambda text: text.encode("latin-1"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "no final newline": lambda text: text.rstrip("\n").encode(),
}
FILES = {
    "csv": ("step,durée,loss\n1,%s,0.5\n2,7,%s\n", ["/0/durée"]),
    "json": ('{\n"durée": %s,\n"loss": %s}\n', ["/durée"]),
    "jsonl": ('{"durée": %s, "step": 1}\n{"loss": %s}\n', ["/0/durée"]),
    "toml": ('title = "a run"\n"durée" = %s\nloss = %s\n', ["/durée"]),
    "yaml": ("title: a run\ndurée: %s\nloss: %s\n", ["/durée"]),
    "ini": ("[first run]\ndurée=%s\nloss=%s\n", ["/first run/durée"]),
    "xml": ('<the-run durée="%s">\n<loss>%s</loss></the-run>\n', ["/the-run/@durée"]),
    "text": ("it took a durée of %s\nloss %s\n", {"/*": pattern(r"durée of \d+$")}),
}


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("name", FILES)
def test_encodings_and_line_endings(name, how):
    (template, masks), save = FILES[name], SAVED[how]
    first = save(template % (1, 5))
    assert agree(first, save(template % (2, 5)), masks, None)
    assert not agree(first, save(template % (1, 6)), masks, None)
    output, hits = judged(first, masks, None)
    assert (output.decoder.split(" ")[0], list(hits.values())) == (name, [1])


@pytest.mark.parametrize(
    "text",
    [
        "step;time;loss\n1;11,5;0,25\n2;12,5;0,125\n",
        "sep=;\nstep;time;loss\n1;11,5;0,25\n2;12,5;0,125\n",
        "step\ttime\tloss\n1\t11,5\t0,25\n2\t12,5\t0,125\n",
        "step|time|loss\n1|11.5|0.25\n2|12.5|0.125\n",
        '"step","time","loss"\n"1","11,5","0,25"\n"2","12,5","0,125"\n',
        "step, time, loss\n1, 11.5, 0.25\n2, 12.5, 0.125\n",
        "\n\nstep,time,loss\n\n1,11.5,0.25\n,,\n2,12.5,0.125\n\n",
        "step,time,loss\n1,11.5\n2,12.5,0.125,diverged\n",
        "step,time,loss\n1,11.5,0.25,\n2,12.5,0.125,\n",
        "step,time,loss\n1,11.5,0.25,a\n2,12.5,0.125,b\n",
        "Training report\n\nstep,time,loss\n1,11.5,0.25\n2,12.5,0.125\n",
        "Training report,,\nMade on,Monday,\n,,\nstep,time,loss\n1,11.5,0.25\n2,12.5,0.125\n",
        "Training, second try\nstep;time;loss\n1;11,5;0,25\n2;12,5;0,125\n",
        "# made by a, b, c\nstep,time,loss\n1,11.5,0.25\n2,12.5,0.125\n",
        ",time,loss\n0,11.5,0.25\n1,12.5,0.125\n",
        "time\n11.5\n12.5\n",
        "time,2025,2026\n11.5,1,2\n12.5,3,4\n",
    ],
)
def test_a_column_is_found_by_its_name(text):
    found = leaves(text.encode(), "/*/time")
    assert {path: value.strip().replace(",", ".") for path, value in found.items()} == {
        "/0/time": "11.5",
        "/1/time": "12.5",
    }


def test_a_title_above_json_lines_moves_no_row():
    assert leaves(b'started\n\n{"t": 1}\n{"t": 2}\n', "/*/t") == {"/0/t": "1", "/1/t": "2"}


def test_how_it_was_read_is_said():
    data = "Report\nstep;Zeit\n1;2,5\n".encode("utf-16")
    assert judged(data, ["/*/time"], None)[0].decoder == (
        "csv (UTF-16-LE with a BOM; split at ';'; header on line 2)"
    )
