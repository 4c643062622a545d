"""IDs and digests, recomputed from docs/format.md. Signed history depends on each of them."""

import gzip
import hashlib

import pytest

DECODERS = '"decoders":{"bzip2":"1","gzip":"1","ini":"1","json":"1","text":"1","xz":"1"}'


def sha(text):
    return hashlib.sha256(text if isinstance(text, bytes) else text.encode()).hexdigest()


def tree_digest(text):
    return sha(b"\xffledgerd tree 1\0" + text.encode())


def test_subject_masks_and_outcome(box):
    box.write("in", "é\n")
    box.declare(["cat", "in"], inputs=["in"], exit=0, workdir="fresh")
    run, content = box.run(), sha("é\n")
    assert run["subject"] == sha(
        "ledgerd subject 1\n"
        f'{{"inputs":[{{"name":"in","sha256":"{content}","size":"3","type":"file"}}],'
        '"outputs":{"stdout":{"stream":"stdout"}},"run":["cat","in"]}'
    )
    assert run["masks"] == sha("ledgerd masks 1\n{}")
    assert run["outcome"] == sha(f'ledgerd outcome 1\n{{"stdout":["file","{content}"]}}')


def test_a_folder(box):
    box.declare("mkdir -p o/d; printf x > 'o/a b'; ln -s d o/l", outputs=["o"], masks={"/l": "x"})
    out, head = box.run()["outputs"]["o"], "ledgerd manifest 1\n"
    folder = f"{sha('')} dir 0 d\n"
    assert out["raw"] == sha(f"{head}{sha('x')} file 1 a%20b\n{folder}{sha('d')} link 1 l\n")
    assert out["digest"] == sha(f"{head}{sha('x')} file 0 a%20b\n{folder}")


@pytest.mark.parametrize(
    ("data", "tree"),
    [
        (
            gzip.compress('{"t": 1, "a": [1.0, "é pid=7", null, {}]}'.encode()),
            '["object","",[["a",["array","",[["0",["number","1.0",[]]],'
            r'["1",["string~","[\"\\u00e9 \", \"\"]",[]]],'
            '["2",["literal","null",[]]],["3",["object","",[]]]]]]]]',
        ),
        (
            b"a\r\n\xe9",
            r'["text","no final newline",[["0",["line","a\r",[]]],["1",["line","\udce9",[]]]]]',
        ),
        (
            b'[s]\nk = "v"\nr=$x$\nm={"c"\n1\n}\n#z\n',
            '["ini","",[["s",["section","",[["k",["string","v",[]]],["r",["raw","x",[]]],'
            r'["m",["table","\"c\"",[["0",["row","",[["c",["value","1",[]]]]]]]]],'
            '["#",["comments","",[["0",["comment","#z",[]]]]]]]]]]]',
        ),
    ],
    ids=["json", "text", "ini"],
)
def test_version_1_of_each_decoder(box, data, tree):
    box.write("in", data)
    masks = {"/t": "x", "/a": {"pattern": r"pid=\d", "why": "x"}}
    box.declare("cat in", inputs=["in"], masks=masks)
    run = box.run()
    assert run["outputs"]["stdout"]["digest"] == tree_digest(tree)
    assert run["masks"] == sha(
        f'ledgerd masks 1\n{{{DECODERS},"masks":'
        r'{"/a":{"action":"pattern","pattern":"pid=\\d"},"/t":{"action":"ignore"}}}'
    )
