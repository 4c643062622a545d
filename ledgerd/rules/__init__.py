"""Admission and standing. Pure: a function of Git objects and of nothing else."""
