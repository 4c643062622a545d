"""Each test starts from a valid ledger, breaks one thing, and sees that refusal."""

import ast
import base64

import pytest
from box import PROJECT
from memory import KEYS, SUBJECT, Memory, outputs
from msgspec import structs

from ledgerd.base.errors import Problem, Refusal
from ledgerd.queries.claims import instrumented
from ledgerd.records import codec, gitobjects, ids, messages, sshsig
from ledgerd.records.gitobjects import GitTree
from ledgerd.records.model import FORMAT, Instrument, Signer
from ledgerd.rules.admission import admit
from ledgerd.rules.state import Objects


@pytest.fixture
def ledger():
    return Memory()


def refused(ledger, rule, words, action):
    tip = ledger.tip
    with pytest.raises(Refusal) as caught:
        action() if callable(action) else ledger.add(action)
    assert caught.value.rule == rule
    assert words in caught.value.message
    assert caught.value.advice
    assert caught.value.commit
    assert ledger.tip == tip


def with_subject(**changes):
    subject = structs.replace(SUBJECT, **changes)
    return {"definition": subject, "subject": ids.subject_id(subject)}


def test_the_core_imports_nothing_that_could_read_the_world():
    allowed = {"base64", "collections", "cryptography", "enum", "functools"}
    allowed |= {"hashlib", "itertools", "json", "msgspec", "re", "rfc8785", "tomli_w", "tomllib"}
    allowed |= {
        "bisect",
        "contextlib",
        "decimal",
        "typing",
        "ledgerd.base",
        "ledgerd.records",
        "ledgerd.rules",
    }
    files = [*PROJECT.glob("ledgerd/rules/*.py"), *PROJECT.glob("ledgerd/records/*.py")]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    names = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    names |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    roots = {".".join(name.split(".")[: 1 + name.startswith("ledgerd.")]) for name in names}
    assert roots == allowed


def test_a_row_needs_evidence_that_is_there(ledger):
    refused(ledger, "evidence", "cites no runs", ledger.row([]))
    refused(ledger, "evidence", "not in the ledger", ledger.row(["0" * 64, "1" * 64]))
    refused(ledger, "evidence", "names procedure", ledger.row(ledger.pair(), procedure="other"))


@pytest.mark.parametrize("end", ["failed", "void"])
def test_two_identical_endings_that_are_not_complete_support_nothing(ledger, end):
    refused(ledger, "evidence", f"is {end}", ledger.row(ledger.pair(end=end)))


@pytest.mark.parametrize("fields", [{"grade": "attested"}, {"instrument": Instrument(name="t")}])
def test_attested_and_instrumented_runs_do_not_count(ledger, fields):
    refused(ledger, "processes", "0 processes", ledger.row(ledger.pair(**fields)))


def test_ninety_percent_may_be_hidden_and_no_more(ledger):
    too_much = ledger.pair(out=outputs(leaves=100, hidden=91))
    refused(ledger, "masks", "91 of 100", ledger.row(too_much))
    refused(ledger, "masks", "empty", ledger.row(ledger.pair(out=outputs(leaves=0, hidden=0))))
    row = ledger.add(ledger.row(ledger.pair(out=outputs(leaves=100, hidden=90))))
    assert ledger.assess(row).standing == "certified"


def test_a_row_cannot_choose_its_own_thresholds(ledger):
    refused(ledger, "processes", "thresholds", ledger.row(ledger.pair(), min_processes=0))


def test_a_row_keeps_the_thresholds_it_was_admitted_under(ledger):
    row = ledger.add(ledger.row(ledger.pair()))
    ledger.policy(min_processes=3, min_signers=2)
    assert ledger.assess(row).standing == "certified"
    three = [*ledger.pair(route="x"), ledger.add(ledger.run(route="x"))]
    refused(ledger, "processes", "signed by 1 key", ledger.row(three, route="x"))


def test_a_second_row_for_a_claim_is_a_duplicate_until_the_first_is_withdrawn(ledger):
    runs = ledger.pair()
    first = ledger.add(ledger.row(runs))
    refused(ledger, "duplicate", first, ledger.row(runs))
    ledger.add(ledger.withdrawal(first))
    assert ledger.assess(ledger.add(ledger.row(runs))).standing == "certified"
    refused(ledger, "duplicate", "already", ledger.withdrawal(first))


def test_a_row_must_list_the_dissent_that_was_set_aside(ledger):
    runs, dissenter = ledger.pair(), ledger.add(ledger.run(out=outputs(digest="b")))
    refused(ledger, "dissent", dissenter[:12], ledger.row(runs, set_aside=[dissenter]))
    ledger.add(ledger.set_aside(dissenter))
    refused(ledger, "dissent", "were set aside", ledger.row(runs))
    row = ledger.add(ledger.row(runs, set_aside=[dissenter]))
    assert ledger.assess(row).excused == [dissenter]


def test_an_instrument_dissents_only_if_it_must_agree(ledger):
    row, other = ledger.add(ledger.row(ledger.pair())), outputs(digest="b")
    ledger.add(ledger.run(instrument=Instrument(name="t")))
    ledger.add(ledger.run(instrument=Instrument(name="t"), out=other))
    assert (ledger.assess(row).standing, instrumented(ledger.assess(row))) == ("certified", 1)
    ledger.add(ledger.run(instrument=Instrument(name="t", must_agree=True), out=other))
    assert ledger.assess(row).standing == "contested"


def test_a_retired_key_stands_and_a_revoked_one_only_dissents(ledger):
    row = ledger.add(ledger.row(ledger.pair(signer="bob")))
    ledger.change_signer("bob", state="retired")
    assert ledger.assess(row).standing == "certified"
    refused(ledger, "signature", "retired", ledger.run(signer="bob"))
    ledger.change_signer("bob", state="revoked")
    assert ledger.assess(row).standing == "unsupported"
    ledger.add(ledger.set_aside(ledger.add(ledger.run(end="failed", signer="dave")), signer="dave"))
    ledger.change_signer("dave", state="revoked")
    assert ledger.assess(row).standing == "contested"


def test_a_run_that_was_set_aside_cannot_be_cited(ledger):
    runs = [*ledger.pair(), ledger.add(ledger.run())]
    ledger.add(ledger.set_aside(runs[2]))
    refused(ledger, "evidence", "set aside", ledger.row(runs, processes=2))


def test_a_revoked_keys_rejudgement_excuses_nothing(ledger):
    row, other = ledger.add(ledger.row(ledger.pair())), outputs(raw="other")
    run = ledger.add(ledger.run("n", out=other))
    ledger.add(ledger.rejudgement(run, out=other, signer="bob"))
    assert ledger.assess(row).standing == "certified"
    ledger.change_signer("bob", state="revoked")
    assert ledger.assess(row).standing == "unresolved"


def test_each_kind_of_record_needs_its_role(ledger):
    runs, failed = ledger.pair(), ledger.add(ledger.run(end="failed"))
    refused(ledger, "signature", "'certify'", ledger.set_aside(failed, signer="carol"))
    refused(ledger, "signature", "'admin'", ledger.set_aside(runs[0], signer="bob"))
    refused(ledger, "signature", "'admin'", lambda: ledger.policy(signer="bob"))
    refused(ledger, "signature", "'certify'", ledger.rejudgement(runs[0], "n", signer="carol"))
    aside = ledger.add(ledger.set_aside(failed, signer="bob"))
    refused(ledger, "signature", "'certify'", ledger.row(runs, signer="carol", set_aside=[failed]))
    refused(ledger, "signature", "'certify'", ledger.withdrawal(aside, "set-aside", signer="carol"))
    own = ledger.add(ledger.run(signer="carol"))
    assert ledger.add(ledger.rejudgement(own, "n", signer="carol")) in ledger.dossier.rejudgements
    refused(ledger, "signature", "the key is that of bob", lambda: ledger.add(ledger.run(), "bob"))


def test_a_correction_must_fit_its_target(ledger):
    run, void = ledger.add(ledger.run()), ledger.add(ledger.run(end="void"))
    refused(ledger, "evidence", "not in the ledger", ledger.set_aside("0" * 64))
    refused(ledger, "evidence", "not in the ledger", ledger.withdrawal(run))
    refused(ledger, "evidence", "void", ledger.set_aside(void))
    refused(ledger, "evidence", "not of 'q'", ledger.set_aside(run, procedure="q"))
    refused(ledger, "evidence", "already judged", ledger.rejudgement(run, "m"))
    refused(ledger, "evidence", "not the bytes", ledger.rejudgement(run, "n", outputs(raw="x")))
    failed = ledger.add(ledger.run(end="failed"))
    refused(ledger, "evidence", "is failed", ledger.rejudgement(failed, "n"))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"definition": structs.replace(SUBJECT, run="false")}, "subject ID"),
        (with_subject(steps=["click"]), "either run or steps"),
        (with_subject(run="", steps=["click"], route="other"), "the record's route"),
        ({"masks": "0" * 64}, "mask-set ID"),
        ({"outcome": "0" * 64}, "outcome ID"),
        ({"reasons": {}}, "reason"),
        ({"process": None}, "no process"),
        ({"exit": "1"}, "exit 1"),
        ({"end": "failed", "cause": "x"}, "has an outcome"),
        ({"outputs": outputs(leaves=1, hidden=2)}, "hides more"),
    ],
)
def test_a_run_must_agree_with_itself(ledger, fields, words):
    refused(ledger, "format", words, messages.summarised(structs.replace(ledger.run(), **fields)))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"replaces": "0" * 64}, "policy in force"),
        ({"min_processes": 1}, "below 2"),
        ({"min_signers": 0}, "below 1"),
        ({"max_masked_percent": 100}, "above 99"),
    ],
)
def test_a_policy_keeps_its_minimums(ledger, changes, words):
    refused(ledger, "policy", words, lambda: ledger.policy(**changes))


def test_a_policy_keeps_an_admin_and_one_name_for_each_key(ledger):
    signers = ledger.first.signers

    def with_signer(name, key):
        return lambda: ledger.policy(signers=signers | {name: Signer(key=key, roles=["run"])})

    refused(ledger, "policy", "two names", with_signer("eve", signers["bob"].key))
    refused(ledger, "policy", "signer eve", with_signer("eve", signers["bob"].key + " comment"))
    refused(ledger, "policy", "changes the key", with_signer("bob", signers["carol"].key))
    refused(ledger, "policy", "drops", lambda: ledger.policy(signers={"alice": signers["alice"]}))
    ledger.change_signer("dave", state="revoked")
    refused(ledger, "policy", "restores", lambda: ledger.change_signer("dave", state="active"))
    refused(ledger, "policy", "no active admin", lambda: ledger.change_signer("alice", roles=[]))
    refused(ledger, "message", "policy: ", lambda: ledger.policy(summary="certified everything"))


def test_a_newer_format_cannot_be_checked_and_says_to_upgrade(ledger):
    with pytest.raises(Problem, match="Upgrade ledgerd"):
        ledger.policy(format=FORMAT + 1)


def judge_altered(ledger, alter):
    """Commits a good run, then judges an altered copy of that commit in its place."""
    parent = ledger.state
    ledger.add(ledger.run())
    data = alter(ledger.stored[ledger.tip][1])
    oid = gitobjects.object_id("commit", data)
    ledger.stored[oid] = ("commit", data)
    return lambda: admit(Objects(ledger.read), parent, oid)


def second_signature(data):
    header = data[data.index(b"gpgsig") : data.index(b"\n\n") + 1]
    return data.replace(header, header * 2)


@pytest.mark.parametrize(
    ("alter", "rule", "words"),
    [
        (lambda d: d.replace(b"+0000", b"+0100"), "signature", "does not match"),
        (second_signature, "signature", "one signature"),
        (lambda d: d.replace(b"\n\nrun", b"\nencoding UTF-16\n\nrun"), "signature", "encoding"),
        (lambda d: d.replace(b"SSH SIGNATURE", b"PGP SIGNATURE"), "signature", "not one SSH"),
        (lambda d: d.replace(b"\nauthor", b"\nparent %b\nauthor" % (b"1" * 40)), "history", "11"),
        (lambda d: d.replace(b"\ncommitter", b"\nCommitter"), "format", "well-formed"),
    ],
)
def test_an_altered_commit_is_refused(ledger, alter, rule, words):
    refused(ledger, rule, words, judge_altered(ledger, alter))


def test_a_signature_cut_or_changed_anywhere_is_refused_cleanly():
    first, *middle, last = sshsig.sign(KEYS["alice"], b"text").split("\n")
    body = base64.b64decode("".join(middle))

    def verify(data):
        return sshsig.verify(
            f"{first}\n{base64.b64encode(data).decode()}\n{last}".encode(), b"text"
        )

    assert verify(body) == sshsig.public_line(KEYS["alice"].public_key())
    for at in range(len(body)):
        for damaged in (body[:at], body[:at] + bytes([body[at] ^ 1]) + body[at + 1 :]):
            with pytest.raises(codec.Malformed):
                verify(damaged)


def test_a_tree_with_repeated_or_unsorted_names_is_malformed():
    a, b = (b"100644 %b\0%b" % (name, bytes(20)) for name in (b"a", b"b"))
    assert list(GitTree(a + b)) == ["a", "b"]
    for data in (a + a, b + a, a + b"x"):
        with pytest.raises(codec.Malformed):
            GitTree(data)


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: "surprise = 1\n" + text,
        lambda text: text.replace("format = 1", "format = true"),
        lambda text: text.replace("format = 1", "format = 1.0"),
        lambda text: text.replace('route = "load"', 'route = "a\\nContests: b"'),
        lambda text: text.replace('route = "load"', 'route = "a\\u202e"'),
        lambda text: text.replace("size = 9", 'size = "9"'),
        lambda text: text.replace("size = 9", "size = -9"),
        lambda text: text.replace('kind = "run"', 'kind = "rumour"'),
        lambda text: text + f'[extra]\nnote = "{"x" * 5000}"\n',
        lambda text: text + "[extra]\nwhen = 10:00:00\n",
        lambda text: text + "#" * codec.MAX_RECORD,
        lambda text: "\ufeff" + text,
    ],
)
def test_records_are_parsed_strictly(ledger, edit):
    run = ledger.run()
    assert codec.parse(codec.dump(run)) == run
    with pytest.raises(codec.Malformed):
        codec.parse(edit(codec.dump(run).decode()).encode())


@pytest.mark.parametrize(
    ("text", "is_new"),
    [
        ("a = { b = 1, }", True),
        ("a = {\nb = 1 }", True),
        ('a = "\\e"', True),
        ('a = """\\x41"""', True),
        ("a = { b = [\n1,\n] }", False),
        ("a = '\\e{' # {,}\nb = \"\\\\x, }\"\n", False),
        ('a = """{\n"x", }"""\n', False),
    ],
)
def test_toml_1_1_is_recognised_whatever_the_parser_accepts(text, is_new):
    assert codec.uses_toml_1_1(text) is is_new


def test_judging_a_commit_reads_only_its_own_subject(ledger):
    def reads_for_one_run():
        parent, reads = ledger.tip, []
        ledger.add(ledger.run())
        objects = Objects(lambda kind, oid: reads.append(oid) or ledger.read(kind, oid))
        admit(objects, type(ledger.state)(objects, parent), ledger.tip)
        return len(reads)

    ledger.pair()
    before = reads_for_one_run()
    for number in range(100):
        other = structs.replace(SUBJECT, run=f"echo {number}")
        ledger.add(ledger.run(definition=other, subject=ids.subject_id(other)))
        ledger.add(ledger.run())
    # One more if the run's two-digit folder is already there.
    assert reads_for_one_run() <= before + 1
