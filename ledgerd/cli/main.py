"""The entry point, and the one place where an exception becomes an exit code."""

import atexit
import gc
import io
import json
import locale
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from ledgerd.base import __version__
from ledgerd.base.errors import Problem, Refusal
from ledgerd.cli import plain_run
from ledgerd.report.lines import emit, emit_raw
from ledgerd.report.refusals import ErrorJson, RefusalJson, coloured_refusal
from ledgerd.report.reply import Json, Reply
from ledgerd.system import disk, files, process_control


class VersionJson(Json):
    version: str


class NoJson(Json):
    ok: bool
    refusal: RefusalJson


class CannotTellJson(Json):
    ok: bool
    error: ErrorJson


def main() -> NoReturn:
    files.ensure_utf8()
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is None:  # It was closed, which is no verdict.
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper):
            # A terminal still takes its locale's encoding, whatever Python's own is.
            wanted = stream.encoding if "PYTHONIOENCODING" in os.environ else locale.getencoding()
            encoding = "utf-8" if wanted in ("ascii", "ANSI_X3.4-1968") else wanted
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    for number in process_control.heeded_stops():  # Each ends as Ctrl-C does, with an answer.
        signal.signal(number, signal.default_int_handler)
    process_control.never_drop_interrupts()
    words = sys.argv[1:]
    codes: list[int] = []
    if plain_run.is_plain(words):
        gc.set_threshold(200_000)  # More than its imports make.
        # It runs after every other handler, and spares Python taking each module apart.
        atexit.register(lambda: os._exit(*codes) if codes else None)
    as_json = "--json" in (words[: words.index("--")] if "--" in words else words)
    reply, is_error = _answer(words)
    try:
        if is_error or not as_json:
            emit(reply.lines, err=is_error)
        if reply.raw:
            emit_raw(reply.raw)
        if as_json and reply.parts:
            print(json.dumps(reply.json(), indent=2))
        sys.stdout.flush()
    except OSError as error:
        # Python would fail again as it exits, and replace the exit code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            with suppress(OSError):
                emit([f"ledgerd: cannot write the answer: {error.strerror}"], err=True)
            sys.exit(2)
    gc.freeze()  # Python would search every object for cycles as it exits.
    codes.append(reply.code)
    sys.exit(reply.code)


def _answer(words: list[str]) -> tuple[Reply, bool]:
    if sorted(words) == ["--json", "--version"]:
        return Reply(0, VersionJson(__version__), []), False
    try:
        if plain_run.is_plain(words):
            reply = plain_run.plain_run(words)
        else:
            from ledgerd.cli.group import dispatch

            reply = dispatch(words)
        return Reply(reply.code, reply.data, list(reply.lines), reply.raw), False
    except Refusal as refusal:
        return Reply(1, NoJson(False, RefusalJson.of(refusal)), coloured_refusal(refusal)), True
    except (Exception, KeyboardInterrupt) as error:
        message = _describe(error)
        data = CannotTellJson(False, ErrorJson(message))
        return Reply(2, data, f"ledgerd: {message}".split("\n")), True


def _describe(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "stopped. Every run that had started is recorded, or waits in the spool."
    if isinstance(error, Problem):
        return str(error)
    if isinstance(error, MemoryError):
        return "it ran out of memory. Free some, or raise its limit, and run the command again"
    if isinstance(error, OSError):
        place = error.filename2 or error.filename
        full = ". Free some space and run the command again" if disk.is_full(error) else ""
        return (f"{place}: " if place else "") + f"{error.strerror or error}{full}"
    import traceback

    # Python's own exit code for a bug is 1, which here would read as a verdict.
    return "this is a bug in ledgerd:\n" + "".join(traceback.format_exception(error))
