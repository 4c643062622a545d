"""Kept bytes shared through a real S3 server."""

import json
import os
import sys

import pytest
from box import wait_for
from servers import S3, free_port, in_front_of

pytestmark = pytest.mark.xdist_group("s3")


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with S3(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def url(lab, s3):
    prefix = f"s3://lab/{os.urandom(4).hex()}/für alle"
    for host in (lab.alice, lab.bob):
        host.env |= s3.env
        said = host.json("store", prefix)
    return said["bucket"]


@pytest.fixture
def outage():
    return {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}", "AWS_MAX_ATTEMPTS": "1"}


def raw(run, name="stdout"):
    return run["outputs"][name]["raw"]


def has(host, digest):
    return (host.ledger / "kept" / digest[:2] / digest).exists()


def test_a_teammates_dissent_is_explained(lab, s3, url):
    alice, bob = lab.alice, lab.bob
    alice.declare("echo private", "other")
    plain = alice.run("other")
    row = alice.certify()["row"]
    assert alice.sync()["upload"]["files"]
    bob.sync()
    bob.write("answer", "two")
    dissent = bob.run(code=None)
    bob.sync(code=None)
    alice.sync(code=None)
    assert raw(dissent) in s3.objects(url)
    assert raw(plain) not in s3.objects(url)
    alice.cli("status", code=1)
    assert not has(alice, raw(dissent))
    for host in (alice, bob):
        said = host.cli("diff", row, dissent["id"], code=1).text
        assert "one" in said
        assert "two" in said
    alice.cli("store", "--share", "ALL")
    assert bob.cli("get", plain["id"]).stdout == "private\n"


def test_bytes_that_do_not_match_are_not_used(lab, s3, url):
    run = lab.alice.certify()["runs"][0]
    lab.alice.sync()
    lab.bob.sync()
    key = s3.objects(url)[raw(run)]["Key"]
    s3.client.put_object(Bucket="lab", Key=key, Body=b"eno")
    said = lab.bob.cli("get", run["id"], code=2)
    assert "does not match its hash" in said.text
    assert not said.stdout
    assert not list((lab.bob.ledger / "kept").glob("*/*"))
    s3.client.delete_object(Bucket="lab", Key=key)
    assert lab.alice.json("store", "--upload")["upload"]["files"] == 1
    assert lab.bob.cli("get", run["id"]).stdout == "one"
    (lab.bob.ledger / "kept" / raw(run)[:2] / raw(run)).write_text("rot")
    assert lab.bob.cli("get", run["id"]).stdout == "one"


def test_an_outage_stops_no_run_and_loses_nothing(lab, s3, url, outage):
    alice = lab.alice
    alice.cli("store", "--share", "all")
    alice.certify(env=outage)
    alice.declare("echo later", "other")
    later = alice.run("other", env=outage)
    said = alice.sync(env=outage)
    assert said["pushed"]
    assert said["upload"]["unsent"]
    assert "Could not connect" in said["upload"]["trouble"]
    assert "the bucket is owed" in alice.cli("status").text
    assert "Could not connect" in alice.cli("doctor", env=outage, code=None).text
    assert not alice.json("store", env=outage, code=1)["reachable"]
    alice.cli("gc", "--max-size", "0", env=outage, code=1)
    assert alice.sync()["upload"]["unsent"] == 0
    assert "owed" not in alice.cli("status").text
    before = s3.objects(url)
    alice.cli("gc", "--max-size", "0", code=1)
    assert not has(alice, raw(later))
    assert s3.objects(url) == before
    assert "Could not connect" in alice.cli("get", later["id"], env=outage, code=2).text
    assert alice.cli("get", later["id"]).stdout == "later\n"


def test_a_tolerance_gets_its_reference_now_or_later(lab, url, outage):
    for host, value in ((lab.alice, "1.0"), (lab.bob, "1.0000001")):
        mask = {"masks": {"/**": {"rtol": 1e-3, "why": "sums"}}}
        host.declare("cp {root}/answer out.json", outputs=["out.json"], **mask)
        host.write("answer", f'{{"loss": {value}}}')
    lab.alice.certify()
    lab.alice.sync()
    lab.bob.sync()
    said = lab.bob.cli("run", "p", env=outage, code=2).text
    assert "bug" not in said
    assert lab.bob.kinds()[-1] == "run"
    lab.bob.cli("rejudge", "p")
    lab.bob.run()
    assert lab.bob.standings() == ["certified"]


def test_large_files_go_in_parts_and_long_listings_in_pages(lab, s3, url):
    script = "import random; open('big', 'wb').write(random.Random(1).randbytes(20 << 20))\n"
    script += (
        "import os; os.mkdir('many')\nfor n in range(1010): open(f'many/{n}', 'w').write(str(n))"
    )
    lab.alice.declare([sys.executable, "-c", script], outputs=["big", "many"])
    run = lab.alice.certify()["runs"][0]
    assert "21 of 21 MB" in lab.alice.cli("sync").stderr
    assert s3.objects(url)[raw(run, "big")]["ETag"].endswith('-3"')
    with in_front_of(s3.env["AWS_ENDPOINT_URL"]) as proxy:
        assert lab.alice.json("store", "--upload", env=proxy.env)["upload"]["files"] == 0
        assert ["continuation-token" in line for line in proxy.seen] == [False, True]
        proxy.seen.clear()
        lab.alice.run()
        lab.alice.sync(env=proxy.env)
        lab.bob.sync(env=proxy.env)
        assert not proxy.seen
    assert lab.bob.cli("get", f"{run['id']}:many/7").stdout == "7"
    assert not has(lab.bob, raw(run, "big"))
    assert "21 of 21 MB" in lab.bob.cli("get", f"{run['id']}:big", "-o", "big").stderr
    lab.bob.cli("get", f"{run['id']}:many", "-o", "many")
    assert len(os.listdir(lab.bob.path / "many")) == 1010


def test_a_busy_server_is_tried_again_and_a_refusal_is_not(lab, s3, url):
    lab.alice.certify()
    with in_front_of(s3.env["AWS_ENDPOINT_URL"]) as proxy:
        proxy.faults += [(403, "AccessDenied")] * 3
        said = lab.alice.cli("store", "--upload", env=proxy.env, code=1).text
        assert len(proxy.seen) == 3  # Two listings, and a look for the one output.
        assert "s3:ListBucket" in said
        assert "Credential=***" in said
        proxy.faults += [(503, "SlowDown"), (500, "InternalError")]
        assert lab.alice.json("store", "--upload", env=proxy.env)["upload"]["files"]


def test_a_reader_and_a_stranger(lab, s3):
    alice, bob = lab.alice, lab.bob
    run = alice.certify()["runs"][0]
    alice.cli("store", "s3://public/x", env=s3.env)
    alice.sync(env=s3.env)
    bob.env |= {name: value for name, value in s3.env.items() if "KEY" not in name}
    bob.sync()
    assert "none were found" in bob.cli("store", "s3://lab/x", code=2).text
    bob.cli("store", "s3://public/x/")
    assert bob.cli("get", run["id"]).stdout == "one"
    bob.write("answer", "two")
    bob.run(code=None)
    assert "s3:PutObject" in bob.sync(env=s3.reader, code=None)["upload"]["trouble"]
    assert bob.json("store", "--local")["bucket"] is None


@pytest.mark.parametrize(
    ("typed", "env", "cause"),
    [
        ("s3://absent/x", {}, "NoSuchBucket"),
        ("s3://key:hunter2@lab/x", {}, "s3://BUCKET/PREFIX"),
        ("s3://lab/../x", {}, "prefix"),
        ("gs://lab/x", {}, "a folder, or s3"),
        ("s3://lab/x", {"AWS_SECRET_ACCESS_KEY": "hunter2"}, "SignatureDoesNotMatch"),
        ("s3://lab/x", {"AWS_ENDPOINT_URL": "http://a:hunter2@127.0.0.1:1"}, "holds a password"),
        ("s3://lab/x", {"AWS_ENDPOINT_URL": "127.0.0.1"}, "Invalid endpoint"),
        ("s3://lab/x", {"AWS_PROFILE": "absent"}, "profile"),
    ],
)
def test_a_bucket_that_cannot_be_used_changes_nothing(box, s3, typed, env, cause):
    said = box.cli("store", typed, env=s3.env | env, code=2).text
    assert cause in said
    assert "hunter2" not in said
    assert box.json("store")["bucket"] is None


def test_no_credential_reaches_a_run_a_record_or_a_log(lab, s3, url):
    alice, secrets = lab.alice, [value for name, value in s3.env.items() if "KEY" in name]
    alice.declare("env | grep -v -e HOME -e PWD -e TMPDIR", note_env=["AWS_SECRET_ACCESS_KEY"])
    alice.cli("check", "--", "sh", "-c", 'test -z "$AWS_SECRET_ACCESS_KEY" && echo none')
    run = alice.certify()["runs"][0]
    alice.daemon()
    wait_for(lambda: raw(run) in s3.objects(url), "the daemon to upload")
    alice.stop_daemons()
    files = (path for path in alice.ledger.rglob("*") if path.is_file())
    texts = [alice.git("log", "-p"), alice.log(), json.dumps(run)]
    texts += [path.read_text(errors="replace") for path in files]
    assert not [secret for secret in secrets for text in texts if secret in text]

    alice.declare("echo asks", "greedy", pass_env=["AWS_SECRET_ACCESS_KEY"])
    greedy = alice.run("greedy")
    alice.sync()
    lab.bob.sync()
    said = lab.bob.json("reproduce", greedy["id"], "--yes", code=2)
    assert not said["runs"]
    assert "asks for your AWS_SECRET_ACCESS_KEY" in said["warnings"][0]


def test_a_daemon_finds_the_server_and_the_profile_without_a_shell(lab, s3):
    alice, key = lab.alice, s3.env["AWS_ACCESS_KEY_ID"]
    profile = f"aws_access_key_id={key}\naws_secret_access_key={s3.env['AWS_SECRET_ACCESS_KEY']}"
    alice.write(alice.top / "home/.aws/credentials", f"[lab]\n{profile}\n")
    alice.env["AWS_EC2_METADATA_DISABLED"] = "true"
    with in_front_of(s3.env["AWS_ENDPOINT_URL"]) as proxy:
        url = alice.json("store", "s3://lab/daemon", env=proxy.env | {"AWS_PROFILE": "lab"})[
            "bucket"
        ]
        run = alice.certify()["runs"][0]
        proxy.faults += [(403, "AccessDenied")]
        alice.daemon()
        wait_for(lambda: "uploading works again" in alice.log(), "the daemon to catch up")
    assert raw(run) in s3.objects(url)


def test_bytes_that_hold_a_passed_value_are_not_sent(lab, s3, url):
    alice, secret = lab.alice, "s3cr3t-value"
    alice.cli("store", "--share", "all")
    alice.declare(
        "echo $GIVEN >&2; echo $GIVEN > a; echo b > b", pass_env=["GIVEN"], outputs=["a", "b"]
    )
    run = alice.run(env={"GIVEN": secret})
    alice.declare("echo $GIVEN too > a; exit 1", pass_env=["GIVEN"], outputs=["a"])
    failed = alice.run(env={"GIVEN": secret}, code=1)
    alice.sync()
    alice.cli("store", "--upload")
    lab.bob.sync()
    assert lab.bob.cli("get", f"{run['id']}:b").stdout == "b\n"
    for name in (f"{run['id']}:a", f"{run['id']}:stderr", f"{failed['id']}:a"):
        lab.bob.cli("get", name, code=2)
        assert secret in alice.cli("get", name).stdout


def test_another_server_gets_no_checksum_and_the_region_is_remembered(lab, s3, url):
    lab.alice.declare("head -c 9000000 /dev/zero > large; echo small", outputs=["large"])
    lab.alice.certify()
    lab.alice.cli("store", url, "--share", "needed", env={"AWS_REGION": "eu-north-1"})
    lab.alice.env.pop("AWS_DEFAULT_REGION", None)
    lab.alice.declare("head -c 9000001 /dev/zero > large; echo other", outputs=["large"])
    lab.alice.certify()
    with in_front_of(s3.env["AWS_ENDPOINT_URL"]) as proxy:
        assert lab.alice.json("store", "--upload", env=proxy.env)["upload"]["files"] == 2
    assert {"PUT", "POST"} <= {line.split()[0] for line in proxy.seen}
    assert not [name for sent in proxy.headers for name in sent if "checksum" in name.lower()]
    assert all("/eu-north-1/" in sent["Authorization"] for sent in proxy.headers)


def test_a_bucket_that_cannot_be_listed_can_be_read(lab, s3, url):
    row = lab.alice.certify()["row"]
    lab.alice.sync()
    reader = lab.join("reader")
    with in_front_of(s3.env["AWS_ENDPOINT_URL"]) as proxy:
        proxy.forbidden, env = "list-type", s3.env | proxy.env
        reader.cli("store", "s3://lab/nothing-here", env=env, code=2)
        assert reader.json("store", url, env=env)["reachable"]
        assert reader.json("store", env=env)["reachable"]
        assert reader.cli("get", f"{row}:stdout", env=env).stdout == "one"


def test_a_download_that_breaks_off_is_an_outage(lab, s3, url):
    lab.alice.declare("head -c 20000000 /dev/zero")
    row = lab.alice.certify()["row"]
    lab.alice.sync()
    lab.bob.sync()
    with in_front_of(s3.env["AWS_ENDPOINT_URL"]) as proxy:
        proxy.is_replaced = True
        said = lab.bob.cli("get", f"{row}:stdout", "-o", "out", env=proxy.env, code=2).text
    assert "cannot read from s3://" in said
