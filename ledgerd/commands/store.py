""" """

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import get_args

import click
from msgspec import structs

from ledgerd.actions import uploads
from ledgerd.actions.uploads import Uploaded
from ledgerd.base.errors import Problem
from ledgerd.base.text import count
from ledgerd.commands import options
from ledgerd.host import state_files
from ledgerd.ledger import LocalLedger
from ledgerd.render.lines import Line, yellow
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.repo import audit
from ledgerd.store import bucket
from ledgerd.store.kept import Kept, NotKept
from ledgerd.system import disk

_SHARED = {"needed": "dissent, each row's first evidence and references", "all": "every run's"}


class StoreJson(Json):
    folder: Path
    shared: bool
    reachable: bool
    copied: int
    bucket: str | None
    share: str | None
    upload: "UploadJson | None"


@click.argument("folder", required=False, type=click.Path())
@options.flag("--local", "Keep bytes in the ledger's own folder again, and use no bucket.")
@options.value(
    "--share",
    "What a bucket gets. Default: needed.",
    click.Choice(get_args(bucket.Share), case_sensitive=False),
)
@options.flag("--upload", "List the bucket, and send whatever it lacks.")
def command(folder: str | None, local: bool, share: bucket.Share | None, upload: bool) -> Reply:
    """Say where kept bytes are, or share them through a folder or a bucket.

    In place of FOLDER, give s3://BUCKET/PREFIX for a bucket. It takes the usual AWS credentials,
    and AWS_ENDPOINT_URL for another S3 server. Exits 1 if the place cannot be reached.

    Example: ledgerd store s3://lab/ledgerd
    """
    if local and (folder or share or upload):
        raise click.UsageError("give either a folder or --local.")
    url = folder if folder and bucket.is_url(folder) else None
    path = options.FOLDER.convert(folder, None, None) if folder and not url else None
    if path and "://" in str(folder):
        raise click.UsageError("a store is a folder, or s3://BUCKET/PREFIX.")
    session = options.session()
    copied = _move_store(session, Path(str(path)) if path else None) if path or local else 0
    if local:
        leave_bucket(session)
    if url or share:
        use_bucket(session, url, share)
    session = session.with_paths()  # It has the old place in mind.
    if upload and not session.bucket:
        raise click.UsageError("--upload is for a bucket. Name one: s3://BUCKET/PREFIX.")
    sent = uploads.upload(session, is_thorough=True) if url or share or upload else None
    kept, far = session.home.kept, session.bucket and session.bucket.place
    if far and not sent:
        sent = uploads.standing(session)
    place = kept.shared or kept.own
    is_away = bool(kept.shared and not place.is_dir())
    is_reached = not (is_away or (sent and sent.trouble))
    shown, share = (str(far), far.share) if far else (None, None)
    data = StoreJson(place, bool(kept.shared), is_reached, copied, shown, share, upload_json(sent))
    lines: list[Line] = [f"copied {count(copied, 'file')}"] if copied else []
    lines += [f"kept bytes are in {place}" + (", which hosts may share" if kept.shared else "")]
    if is_away:
        lines += [yellow(f"It is not there now, so new bytes go to {kept.own}.")]
    lines += [f"{far} gets these bytes: {_SHARED[far.share]}"] if far else []
    return reply_of(int(not is_reached), data, [*lines, *upload_lines(sent)])


def _move_store(ledger: LocalLedger, folder: Path | None) -> int:
    """Copies the store to `folder`, or back into the ledger. Returns how many files it copied."""
    home, target = ledger.home, None
    if folder:
        # Each ledger has its own part, so that one's `gc` never meets another's bytes.
        root = audit.first_commit(ledger.git.objects, ledger.state().commit)
        target = disk.make_folder(folder.resolve() / root[:16])
        if not os.access(target, os.W_OK | os.X_OK):
            raise Problem(f"{target} cannot be written to by this account")
    old, new = home.kept, Kept(home.kept.own) if not target else home.kept_in(target)
    if old.shared and not old.shared.is_dir():
        ledger.progress.note(f"{old.shared} is not there, so nothing was copied from it")
    moving = [path for path in old.files() if not path.is_relative_to(target or new.own)]
    with ledger.progress.working("copying kept bytes"):
        for path in moving:
            new.add(path.name, path)
        # A shared folder has no packs, since each host holds and releases its bytes one by one.
        packs, unpacked = old.packs() if target else [], 0
        for digest in (digest for pack in packs for digest in pack.places):
            with suppress(NotKept):
                new.add(digest, old.fetch(digest).read())
                unpacked += 1
        new.sync()
    home.set_shared_store(target)
    for pack in packs:
        pack.path.unlink(missing_ok=True)
    if old.hold and old.hold != new.hold:
        old.hold.unlink(missing_ok=True)
    for path in moving:
        if path.is_relative_to(old.own) and Kept(target or new.own).has(path.name):
            path.unlink()
    return len(moving) + unpacked


def use_bucket(ledger: LocalLedger, url: str | None, share: bucket.Share | None) -> None:
    """With no URL, only what is shared changes. Nothing changes unless the bucket answers."""
    home, old = ledger.home, ledger.bucket and ledger.bucket.place
    share = share or (old.share if old else "needed")
    if url:
        root = audit.first_commit(ledger.git.objects, (state := ledger.state()).commit)
        place = bucket.place_at(url, root, share)
        bucket.Bucket(place, ledger.progress).look(uploads.expected(state))
    elif old:
        place = structs.replace(old, share=share)
    else:
        raise Problem("--share is for a bucket. Name one: `ledgerd store s3://BUCKET/PREFIX`.")
    uploads.forget(home)
    state_files.save(home.bucket_file, place)


def leave_bucket(ledger: LocalLedger) -> None:
    uploads.forget(ledger.home)
    ledger.home.bucket_file.unlink(missing_ok=True)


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
