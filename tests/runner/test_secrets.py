"""No secret is signed, and bytes that hold one stay on the host that made them."""

import zipfile

import pytest
import tomli_w
from sources import commit

from ledgerd.base import secrets

TOKEN = "s3cr3t-value-1"
SECRET = {
    "tool --password=dummy0": "--password",
    "tool --password dummy1": "--password",
    "tool --api-key 'dummy2'": "--api-key",
    "tool -passwd=dummy3": "-passwd",
    "tool --hf_token dummy4": "--hf_token",
    "tool --client-secret=1234": "--client-secret",
    "curl -H 'Authorization: Bearer dummy5' x": "Authorization",
    "curl -H 'authorization:Basic ZHVtbXk=' x": "authorization",
    "curl -H 'X-Api-Key: dummy6' x": "X-Api-Key",
    "curl --header 'PRIVATE-TOKEN: dummy7' x": "PRIVATE-TOKEN",
    "curl -H 'Cookie: id=dummy8' x": "Cookie",
    "curl -s -u me:dummy9 x": "-u",
    """curl -d '{"password": "dummy10"}' x""": "password",
    "AWS_SECRET_ACCESS_KEY=/dummy+11 tool": "AWS_SECRET_ACCESS_KEY",
    "export PGPASSWORD=dummy12; psql": "PGPASSWORD",
    "make CFLAGS=-DPASSWORD=dummy13": "-DPASSWORD",
    "OPENAI_KEY=dummy14 tool": "OPENAI_KEY",
    "python train.py wandb.api_key=dummy15": "wandb.api_key",
    "git clone https://ghp_dummy16@example.org/x.git": "URL",
    "psql postgres://me:dummy17@example.org/db": "URL",
    "redis-cli -u redis://:dummy18@example.org": "URL",
    "wget https://example.org/f?a=1&access_token=dummy19": "access_token",
    "wget https://example.org/f?X-Amz-Signature=dummy20dummy": "URL",
    "mysql -uroot -pdummy21 db": "-p",
    "sshpass -p dummy22 ssh x": "-p",
    "tool ghp_dummy23dummy": "key",
    "env DB_PASSWORD_PROD=dummy24 tool": "DB_PASSWORD_PROD",
    "python -c \"password = 'dummy25'\"": "password",
    "tool --password $uper5ecret": "--password",
    "tool --password=@dm1n2024": "--password",
    "curl -sSu me:dummy26 x": "-u",
    "curl -u dummy27: x": "-u",
    "curl -H 'Ocp-Apim-Subscription-Key: dummy28' x": "Ocp-Apim-Subscription-Key",
    "tool 'Server=a;Pwd=dummy29'": "Pwd",
    "redis-cli -a dummy30 ping": "-a",
}
PLAIN = [
    'cargo test auth::login token::parse; npm run auth:test; echo "PASS: all"',
    "psql --no-password mydb; tool --private-key key.pem --credentials creds.json",
    "JOIN_KEY=user_id TOKEN_LIMIT=4096 SECRET_NAME=prod python login.py -p 8080",
    "curl -u me https://example.org; token = next_token; tool --token $token --secret $1",
    "python train.py --max-tokens 2048 --tokenizer gpt2 --eos-token end --pad_token=pad",
    "sort --key 2 -k1,1 --key=3 data; tar --sort=name -cf x.tar d",
    "tool --token-file secret.txt --password-stdin --secret ./file --token $TOKEN",
    'curl -H "Authorization: Bearer $TOKEN" -u "me:${PASSWORD}" https://example.org/?q=1',
    "git clone ssh://git@example.org/x.git https://me@example.org/x.git",
    "docker run -u 1000:1000 -p 8080:80 x; mkdir -p out; mysql -p db",
    "opt --passes=inline --pass-remarks=x; ffmpeg -pass 1 -i x; tool --auth none --no-auth x",
    "make KEYMAP=us CC=gcc-12 PWD=/x BYPASS=yes compass=north",
]


@pytest.mark.parametrize("text", SECRET)
def test_what_looks_like_one(text):
    assert secrets.first_in(text, []) == SECRET[text]
    assert secrets.first_in(text, [], [SECRET[text]]) is None


@pytest.mark.parametrize("text", PLAIN)
def test_what_does_not(text):
    assert secrets.first_in(text, []) is None


def assert_unsigned(box, text=TOKEN):
    every = box.git("cat-file", "--batch-all-objects", "--batch")
    assert text not in every
    assert not [
        p
        for p in (box.ledger / "spool").rglob("*")
        if p.is_file() and text.encode() in p.read_bytes()
    ]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"run": f"echo --token {TOKEN}"}, ["run"]),
        ({"run": ["echo", "--token", TOKEN]}, ["certify"]),
        ({"run": "echo --token {t}"}, ["check", f"t={TOKEN}"]),
        ({"run": "echo {password}"}, ["outcomes", f"password={TOKEN}"]),
        ({"run": "echo {password}"}, ["submit", f"password={TOKEN}"]),
        ({"run": "echo hi", "env": {"API_TOKEN": TOKEN}}, ["run"]),
        ({"run": "echo hi", "versions": [f"echo https://me:{TOKEN}@example.org"]}, ["run"]),
        (
            {"run": "echo hi", "instruments": {"i": {"env": {"DB_PASS": TOKEN}}}},
            ["run", "--instrument=i"],
        ),
        ({"run": "echo hi"}, ["certify", f"--fact=token={TOKEN}"]),
        ({"steps": [f"Log in with password={TOKEN}"], "outputs": ["o"]}, ["begin", "--watch=."]),
    ],
)
def test_every_new_subject_is_refused_before_it_runs(box, keys, words):
    box.write("ledgerd.toml", tomli_w.dumps({"procedures": {"p": {"route": "fresh", **keys}}}))
    said = box.cli(words[0], "p", *words[1:], code=2).text
    assert ("pass_env" in said, "not_secret" in said, TOKEN in said) == (True, True, False)
    assert box.kinds() == []
    assert_unsigned(box)


@pytest.mark.parametrize("name", ["HF_TOKEN", "PASSED"])
def test_so_is_the_value_of_a_secret_variable_wherever_it_stands(box, name):
    box.declare("echo {word}", pass_env=["PASSED"])
    assert name in box.cli("run", "p", f"word={TOKEN}", env={name: TOKEN}, code=2).text
    assert_unsigned(box)


def test_nor_does_add_write_or_sign_one(empty):
    for words, env in ((["--token", TOKEN], {}), ([TOKEN], {"HF_TOKEN": TOKEN})):
        assert "pass_env" in empty.cli("add", "p", "--", "echo", *words, env=env, code=2).text
    assert not any(empty.path.iterdir())
    said = empty.json("add", "p", "--gap=0", "--", "echo", "hi", env={"CFLAGS": "-DPASSWORD=dummy"})
    assert said["procedure"]["pass_env"] == ["CFLAGS"]
    assert_unsigned(empty, "dummy")


def test_a_false_alarm_has_a_way_through(empty):
    command = ["--gap=0", "--", "echo", "--token", "word"]
    said = empty.cli("add", "p", *command, code=2).text
    assert empty.json("add", "p", said.split()[-1].rstrip("."), *command)["row"]
    empty.declare("echo --token {t} --secret {s}", "q", not_secret=["--token"])
    assert '["--secret"]' in empty.cli("run", "q", "t=word", "s=other", code=2).text


def test_a_subject_that_is_signed_already_goes_on(box):
    box.declare("echo --token word", not_secret=["--token"])
    row = box.certify()["row"]
    box.declare("echo --token word")
    assert box.certify("p", "--again")["row"] == row


def test_notes_signals_reasons_and_findings_leave_it_out(box):
    box.env["MY_TOKEN"] = TOKEN
    outputs = {
        "signal": {"from": "stdout", "pattern": "got (.*)"},
        "d": "d",
        "log": {"from": "stdout"},
    }
    run = "echo got $MY_TOKEN {n}; mkdir d; touch d/$MY_TOKEN"
    box.declare(run, pass_env=["MY_TOKEN"], note_env=["MY_TOKEN"], outputs=outputs)
    found = box.json("compare", "p", "n=1", "--set", "n=2", "--gap=0")
    box.cli("withdraw", found["finding"], "--why", f"it had {TOKEN}", code=2)
    assert found["verdict"] == "effect"
    assert_unsigned(box)
    box.assert_sound()


def bundled(box, row, *words):
    said = box.json("export", row, "--bundle", file := box.outside / "b.zip", *words)
    with zipfile.ZipFile(file) as bundle:
        held = b"".join(map(bundle.read, bundle.namelist()))
    return held, {one["name"]: one["why"] for one in said["left_out"]}


@pytest.mark.parametrize(
    "write",
    [
        "echo $GIVEN > out",
        "mkdir out; echo $GIVEN > out/inner",
        "echo $GIVEN | gzip -n > out",
        "echo $GIVEN | gzip -n > x; tar --mtime=@0 -cf - x | xz > out",
    ],
)
def test_a_bundle_holds_no_passed_value(box, write):
    box.declare(f"{write}; echo plain > other", pass_env=["GIVEN"], outputs=["out", "other"])
    row = box.certify(env={"GIVEN": TOKEN})["row"]
    held, left_out = bundled(box, row)
    assert (TOKEN.encode() in held, b"plain\n" in held, list(left_out)) == (False, True, ["out"])


@pytest.mark.parametrize("is_still_set", [True, False])
@pytest.mark.parametrize("by_id", [True, False])
def test_nor_does_it_get_in_through_a_later_step(box, is_still_set, by_id):
    env = {"DATABASE_URL": f"postgres://me:{TOKEN}@example.org/db"}
    box.declare("echo $DATABASE_URL > out", pass_env=[*env], outputs=["out"])
    box.declare("cut -d: -f3 {x} > a; echo b > b", "q", inputs=["{x}"], outputs=["a", "b"])
    first = box.certify(env=env)["row"]
    row = box.certify("q", f"x=@{first if by_id else 'p'}:out", env=env if is_still_set else {})
    held, left_out = bundled(box, row["row"])
    assert (TOKEN.encode() in held, "b" in left_out) == (False, not is_still_set)


def test_a_trace_does_not_name_it(box):
    box.declare(f"echo hi; touch {box.outside}/$GIVEN", pass_env=["GIVEN"], trace=True)
    assert box.certify(env={"GIVEN": TOKEN}, code=2)["trace"]["wrote"] == [f"{box.outside}/***"]
    assert_unsigned(box)


def test_nor_does_its_list_of_source_files_or_its_toolchain(box):
    program = box.write(box.outside / TOKEN / "tool", "#!/bin/sh\necho one", 0o755)
    run = f"cat {{root}}/$API_TOKEN; {box.outside}/$API_TOKEN/tool"
    box.declare(run, pass_env=["API_TOKEN"], trace=True)
    commit(box)
    box.write(TOKEN, "text")
    env = {"API_TOKEN": TOKEN}
    record = box.record(box.certify(env=env)["trace"]["run"])
    assert record["trace"]["undeclared"].keys() == {"{root}/***"}
    assert not [name for name in record["toolchain"] if name.startswith("file:")]
    assert_unsigned(box)
    box.cli("status", "p", env=env)
    program.write_text("#!/bin/sh\necho two")
    box.cli("status", "p", env=env, code=1)


def test_a_bundle_holds_no_ignored_file_of_a_submodule_nor_an_archive_of_one(box):
    box.write("lib/.gitignore", ".env\n")
    box.write("lib/.env", TOKEN)
    commit(box, box.path / "lib")
    box.declare("tar --mtime=@0 --sort=name -czf o.tgz lib", inputs=["lib"], outputs=["o.tgz"])
    commit(box)
    assert bundled(box, box.certify()["row"])[1].keys() == {"lib/.env", "o.tgz"}


def test_the_site_quotes_none(box):
    box.declare("echo $GIVEN $$; echo $GIVEN; echo a", pass_env=["GIVEN"], masks={"/1": "a test"})
    box.declare("echo quoted-$$", "q")
    box.certify(env={"GIVEN": TOKEN}, code=1)
    box.certify("q", code=1)
    box.cli("report", site := box.outside / "site")
    pages = b"".join(page.read_bytes() for page in site.rglob("*") if page.is_file())
    assert (TOKEN.encode() in pages, pages.count(b"quoted-") > 1) == (False, True)


@pytest.fixture
def with_env_file(box):
    box.write(".gitignore", ".env\ndata\n")
    box.write("src/.env", TOKEN)
    box.write("src/go.sh", "echo hi")
    box.write("data/set", "a data set")
    box.declare("sh src/go.sh; cp src/.env copy", inputs=["src", "data"], outputs=["copy"])
    commit(box)
    return box, box.certify()["row"]


def test_a_bundle_leaves_out_what_git_ignores_and_lists_it(with_env_file):
    held, left_out = bundled(*with_env_file)
    assert [text in held for text in (TOKEN.encode(), b"a data set", b"echo hi")] == [
        False,
        False,
        True,
    ]
    assert left_out.keys() == {"src/.env", "data", "copy"}
    assert "--include" in left_out["data"]


def test_unless_it_is_named(with_env_file):
    box, row = with_env_file
    held, left_out = bundled(box, row, "--include", "data/")
    assert (b"a data set" in held, left_out.keys()) == (True, {"src/.env", "copy"})
    assert bundled(box, row, "--include", "data", "--include", "*.env")[1] == {}
    reviewer = box.another("reviewer")
    assert reviewer.json("reproduce", box.outside / "b.zip", "--yes")["agrees"]
    assert "names nothing" in box.cli("export", row, "--bundle", "x", "--include", "y", code=2).text


@pytest.mark.parametrize("name", ["MKL_LICENSE", "MKL_LICENCE", "XLA_AUTH", "OMP_PASS", "JAX_KEY"])
def test_add_passes_a_variable_that_may_be_a_secret_and_does_not_write_it_down(empty, name):
    env = {name: "short", "OMP_NUM_THREADS": "3"}
    found = empty.json("add", "p", "--gap=0", "--", "echo", "hello", env=env)["procedure"]
    assert (found["pass_env"], found["env"]) == ([name], {"OMP_NUM_THREADS": "3"})
    assert "short" not in empty.git("log", "--patch") + (empty.path / "ledgerd.toml").read_text()
