"""How the difference between two training runs reads."""

import json

import numpy as np
import pytest


def test_metrics_come_first_get_no_mask_and_a_checkpoint_is_one_line(box):
    for side, loss in (("a", 0.5), ("b", 0.7)):
        box.write(f"{side}/z.json", json.dumps({"name": side, "val_loss": loss, "top1_acc": loss}))
        box.write(f"{side}/train.log", f"epoch 1: loss {loss}\nsteady\n")
        np.savez(box.path / side / "a.npz", **{name: np.full(20, loss) for name in "uvwxy"})
    box.declare("cp {side}/* .", inputs=["{side}"], outputs=["a.npz", "train.log", "z.json"])
    runs = [box.run("p", f"side={side}")["id"] for side in "ab"]
    lines = [
        line for line in box.cli("diff", *runs, code=1).stdout.splitlines() if line[:2] == "  "
    ]
    assert all("loss" in line or "acc" in line for line in lines[1:4])
    assert ["a checkpoint" in line for line in lines if "a.npz" in line] == [True]
    groups = box.json("diff", *runs, code=1)["groups"]
    masked = {one["path"] for one in groups if one["masks"] and one["output"] != "a.npz"}
    assert masked == {"/name"}


@pytest.mark.parametrize(
    "form", ["[rank{}]: loss {}", "rank {} loss={}", "{}: loss {}", "[default{}]:{}"]
)
@pytest.mark.parametrize("is_interleaving", [True, False])
def test_ranks_that_only_interleave_are_said_to(box, form, is_interleaving):
    lines = [form.format(rank, f"0.{step}{rank}") for step in (1, 2, 3) for rank in (0, 1)]
    order = (1, 0, 3, 5, 2, 4) if is_interleaving else (2, 1, 0, 3, 4, 5)
    box.write(box.outside / "0", "".join(f"{line}\n" for line in lines))
    box.write(box.outside / "1", "".join(f"{lines[at]}\n" for at in order))
    box.declare(f"cat {box.outside}/$WHIM", pass_env=["WHIM"], not_secret=["WHIM"])
    runs = [box.run(env={"WHIM": side})["id"] for side in "01"]
    (found,) = box.json("diff", *runs, code=1)["groups"]
    assert ("interleave" in found["note"], not found["cures"]) == (is_interleaving,) * 2
    assert [mask["unordered"] for mask in found["masks"]] == [True]
