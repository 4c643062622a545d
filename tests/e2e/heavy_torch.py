"""examples/long with PyTorch, for `make torch`. It prints what the replays cost."""

from long_job import a_forgotten_generator_is_found, three_stretches_are_replayed


def test_three_stretches_are_replayed(empty):
    share = three_stretches_are_replayed(empty, "torch_job.py")
    print(f"three stretches took {share:.2f} of the run's time")


def test_a_forgotten_generator_is_found(empty):
    a_forgotten_generator_is_found(empty, "torch_job.py")
