"""Runs inside each Python of a run that is being located, as its `sitecustomize`.

That Python may be old and is not ours, so this file keeps to plain syntax.
"""

import os
import sys

STACK_FILE, STACK_DESCRIPTOR, STACK_SIGNAL = "stack", 250, 61
OTHER_HOST, OTHER_USER, OTHER_ID = "another-host.invalid", "another-user", 54321

LINES, LINES_MODULE = "LEDGERD_LINES", "ledgerd_lines"
_HERE = os.path.dirname(__file__)
_GENERATORS = {"random": ("_inst", "Random"), "numpy.random": ("mtrand._rand", "RandomState")}
_SEEDING = ("seed", "setstate", "set_state")

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _dump_stacks_on_signal() -> None:
    import faulthandler

    opened = os.open(os.path.join(_HERE, STACK_FILE), os.O_WRONLY | os.O_APPEND)
    os.dup2(opened, STACK_DESCRIPTOR, inheritable=False)
    os.close(opened)
    faulthandler.register(STACK_SIGNAL, STACK_DESCRIPTOR, all_threads=False)


def _seed_at_each_line(module: "Any") -> None:
    """Give each line its own generator, made when it first draws, until the program seeds one.

    The module's shared one draws its entropy on import, far from the line that needs it.
    """
    from operator import attrgetter

    shared, make = attrgetter(*_GENERATORS[module.__name__])(module)
    by_line: dict[object, Any] = {}

    class Method:  # Not a function, which would become a method of a class that kept it.
        def __init__(self, name: str) -> None:
            self.__name__ = self.__qualname__ = name
            self.__module__, self.__self__ = module.__name__, shared

        def __reduce__(self) -> str:
            return self.__name__

        def __call__(self, *values: object, **named: object) -> "Any":
            caller = sys._getframe(1)
            line = caller.f_code.co_filename, caller.f_lineno
            if self.__name__ in _SEEDING:
                by_line[None] = shared
            elif None not in by_line and line not in by_line:
                by_line[line] = make()
            return getattr(by_line.get(None) or by_line[line], self.__name__)(*values, **named)

    for name, value in list(vars(module).items()):
        is_its_method = getattr(value, "__self__", None) is shared or name in _SEEDING
        if is_its_method and hasattr(shared, name):
            setattr(module, name, Method(name))


class _AfterImport:
    @staticmethod
    def find_spec(name: str, path: "Any" = None, target: object = None) -> "Any":
        if name not in _GENERATORS:
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_wrap(module: "Any") -> None:
                load(module)
                if hasattr(module, _GENERATORS[name][1]):  # Not a user's own random.py.
                    _seed_at_each_line(module)

            spec.loader.exec_module = load_and_wrap
        return spec


def _ask_the_kernel_for_names() -> None:
    """Have a read of the user's or the host's name make a system call, for the tracer to see."""
    environ: Any = type(os.environ)
    read = environ.__getitem__

    def asking(self: object, key: str) -> "Any":
        value = read(self, key)
        if key in ("USER", "LOGNAME") and os.getuid() == OTHER_ID:
            return OTHER_USER
        return OTHER_HOST if key == "HOSTNAME" and os.uname()[1] == OTHER_HOST else value

    environ.__getitem__ = asking


def _start() -> None:
    _dump_stacks_on_signal()
    _ask_the_kernel_for_names()
    sys.meta_path.insert(0, _AfterImport)
    if "random" in sys.modules:
        _seed_at_each_line(sys.modules["random"])
    if LINES in os.environ:
        __import__(LINES_MODULE).start(__import__("json").loads(os.environ[LINES]))
    sys.path.remove(_HERE)
    hook = sys.modules.pop(__name__)
    try:
        __import__(__name__)  # The one that this has displaced.
    except ImportError:
        sys.modules[__name__] = hook


if __name__ == "sitecustomize":
    _start()
