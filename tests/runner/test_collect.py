"""Outputs are read as they were hashed."""

import pytest

from ledgerd.records.model import OutputSpec
from ledgerd.runner.collector import Collector, EarlierFiles
from ledgerd.system.files import BadFile


def test_a_small_output_that_is_written_again_while_it_is_judged_is_noticed(tmp_path):
    collector = Collector(tmp_path, {"out": OutputSpec(path="out")}, set(), EarlierFiles())
    (tmp_path / "out").write_text("half")
    raw = collector.collect("out", {}).raw
    assert collector.fetch(raw).read() == b"half"
    (tmp_path / "out").write_text("whole")
    with pytest.raises(BadFile, match="still being written"):
        collector.fetch(raw)
