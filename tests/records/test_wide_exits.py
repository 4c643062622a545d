"""An exit of 32 bits came with format 3, and an older format still refuses it."""

import pytest
import tomli_w
from msgspec import structs

from ledgerd.records import codec, ids


def test_format_2_has_no_exit_over_255(box):
    box.declare("echo 1", exit=256)
    run = codec.parse(tomli_w.dumps(box.record(box.run(code=1)["id"])).encode())
    assert (run.definition.exit, run.subject) == (256, ids.subject_id(run.definition))
    codec.check_consistency(run)
    with pytest.raises(codec.Malformed, match="format 2 has no exit over 255"):
        codec.check_consistency(structs.replace(run, format=2))
