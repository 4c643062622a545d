"""`sync` says that it pushed only if the hub has the records, whatever Git is told."""

import re

import pytest

SETTINGS = {
    "push.recurseSubmodules": "only",
    "submodule.recurse": "true",
    "push.default": "nothing",
    "push.followTags": "true",
    "push.gpgSign": "true",
    "push.negotiate": "true",
    "push.pushOption": "ci.skip",
    "push.useForceIfIncludes": "true",
    "fetch.prune": "true",
    "fetch.pruneTags": "true",
    "fetch.fsckObjects": "true",
    "fetch.recurseSubmodules": "true",
    "fetch.negotiationAlgorithm": "noop",
    "fetch.writeCommitGraph": "true",
    "protocol.version": "0",
    "color.ui": "always",
    "core.autocrlf": "true",
    "core.logAllRefUpdates": "always",
    "gc.auto": "1",
    "safe.bareRepository": "explicit",
}


def tell_git(host, key, value):
    host.git("config", "--global", key, value, cwd=host.path)


def test_settings_that_change_fetch_and_push(lab):
    theirs = lab.alice.run()["id"]
    lab.alice.sync()
    for key, value in SETTINGS.items():
        tell_git(lab.bob, key, value)
    own = lab.bob.run()["id"]
    said = lab.bob.sync()
    assert (said["fetched"], said["pushed"], said["pending"]) == (1, 1, 0)
    assert lab.records()[-2:] == [theirs, own]


def assert_not_on_the_hub(lab, row):
    said = lab.bob.cli("sync", code=2).text
    assert "has not got" in said
    assert row not in lab.records()
    assert lab.bob.json("status", "p")["rows"][0]["on_hub"] is False
    return said


def test_a_push_that_is_sent_elsewhere(lab):
    other = lab.hub.with_name("other.git")
    lab.git("clone", "--quiet", "--bare", lab.hub, other)
    tell_git(lab.bob, f"url.{other}.pushInsteadOf", lab.hub)
    said = assert_not_on_the_hub(lab, lab.bob.certify()["row"])
    assert str(other) in lab.bob.sh("sh", "-c", re.search("`(git .*?)`", said)[1]).stdout


def test_a_hub_that_takes_a_push_and_undoes_it(lab):
    undo = "#!/bin/sh\nread old new ref\ngit update-ref $ref $old\n"
    hook = lab.bob.write(lab.hub / "hooks/post-receive", undo, 0o755)
    assert_not_on_the_hub(lab, row := lab.bob.certify()["row"])
    hook.unlink()
    assert lab.bob.sync()["pushed"] == 3
    lab.assert_level([row])


def test_a_sha256_hub_is_named_as_one(box):
    box.git("init", "--quiet", "--bare", "--object-format=sha256", hub := box.top / "hub.git")
    assert "--object-format=sha1" in box.cli("sync", hub, code=2).text


@pytest.mark.parametrize("command", ["show", "status"])
def test_the_id_of_a_duplicate_row_leads_to_the_one_on_the_hub(lab, command):
    first, second = (host.certify()["row"] for host in (lab.alice, lab.bob))
    lab.alice.sync()
    assert [one["id"] for one in lab.bob.sync()["duplicates"]] == [second]
    assert [row["id"] for row in lab.bob.json(command, second[:12])["rows"]] == [first]
