"""The caller's variables that are known to change what a program computes."""

import os
import re

from ledgerd.base import secrets
from ledgerd.project.procedure import Procedure

_NUMERIC = (
    "(OMP|GOMP|KMP|MKL|OPENBLAS|GOTO|BLIS|VECLIB|NUMEXPR|NUMBA|RAYON|XLA|JAX|CUBLAS|CUDNN|PYTORCH"
    "|TF_(DETERMINISTIC|CUDNN|ENABLE|NUM))_.*|PYTHONHASHSEED|SOURCE_DATE_EPOCH|GOMAXPROCS"
)
_DEVICES = ".*_VISIBLE_DEVICES|CUDA_DEVICE_ORDER"
_BUILDING = "CC|CXX|FC|(C|CXX|CPP|F|LD|RUST)FLAGS|PYTHONPATH|LD_LIBRARY_PATH"
_SECRET = re.compile("TOKEN|SECRET|KEY|PASS|CRED|AUTH|LICEN[SC]E")
# Short words and numbers. A path, a URL or a long run of letters and digits is not one.
_PLAIN = re.compile(r"(?!.*\w{20})[\w ,.:=+()-]{0,100}", re.ASCII)


def withheld(procedure: Procedure) -> list[str]:
    given = {*procedure.env, *procedure.pass_env}
    return [name for name in _set(f"{_NUMERIC}|{_DEVICES}") if name not in given]


def is_known(name: str) -> bool:
    return bool(re.fullmatch(f"{_NUMERIC}|{_DEVICES}|{_BUILDING}", name))


def of_caller() -> tuple[dict[str, str], list[str]]:
    """Those for `env`, and those for `pass_env`, whose values must not be recorded."""
    names = _set(f"{_NUMERIC}|{_BUILDING}")
    plain = [name for name in names if _is_plain(name, os.environ[name])]
    passed = sorted({*_set(_DEVICES), *names} - set(plain))
    return {name: os.environ[name] for name in plain}, passed


def _is_plain(name: str, value: str) -> bool:
    is_secret = _SECRET.search(name) or secrets.first_in(value, secrets.of_caller())
    return bool(_PLAIN.fullmatch(value)) and not is_secret


def _set(pattern: str) -> list[str]:
    return sorted(filter(re.compile(pattern).fullmatch, os.environ))
