"""What the bucket has been sent, and what it has not."""

from collections.abc import Iterator

from ledgerd.base.text import count
from ledgerd.report.lines import Line, yellow
from ledgerd.report.reply import Json
from ledgerd.workflows.uploads import Uploaded


class UploadJson(Json):
    files: int
    size: int
    unsent: int
    trouble: str | None


def upload_json(done: Uploaded | None) -> UploadJson | None:
    return UploadJson.of(done) if done else None


def upload_lines(done: Uploaded | None) -> Iterator[Line]:
    if done and done.files:
        yield f"sent the bucket {count(done.files, 'file')}, {count(done.size, 'byte')}"
    yield from unsent_lines(done)


def unsent_lines(done: Uploaded | None) -> Iterator[Line]:
    if done and done.trouble:
        yield yellow(done.trouble)
    if done and done.unsent:
        files = count(done.unsent, "file")
        yield f"the bucket is owed {files}, which the next sync or `ledgerd store --upload` sends"
