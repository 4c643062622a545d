"""`store`: where the kept bytes are, and moving them to a shared folder or a bucket."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import get_args

import click
from msgspec import structs

from ledgerd.actions import uploads
from ledgerd.actions.uploads import UploadInfo
from ledgerd.base.errors import Problem
from ledgerd.base.text import count
from ledgerd.commands import options
from ledgerd.host import state_files
from ledgerd.ledger import LocalLedger
from ledgerd.render.lines import Line, yellow
from ledgerd.render.result import Result
from ledgerd.repo import audit
from ledgerd.store.bucket import Bucket, Share, is_url, place_at
from ledgerd.store.kept import Kept, NotKept
from ledgerd.system import disk

_SHARED = {"needed": "dissent, each row's first evidence and references", "all": "every run's"}
_SHARE = click.Choice(get_args(Share), case_sensitive=False)


class StoreResult(Result):
    folder: Path
    shared: bool
    reachable: bool
    copied: int
    bucket: str | None
    share: str | None
    upload: UploadInfo | None


@click.argument("folder", required=False, type=click.Path())
@options.flag("--local", "Keep bytes in the ledger's own folder again, and use no bucket.")
@options.value("--share", "What a bucket gets. Default: needed.", _SHARE)
@options.flag("--upload", "List the bucket, and send whatever it lacks.")
def command(folder: str | None, local: bool, share: Share | None, upload: bool) -> StoreResult:
    """Say where kept bytes are, or share them through a folder or a bucket.

    In place of FOLDER, give s3://BUCKET/PREFIX for a bucket. It takes the usual AWS credentials,
    and AWS_ENDPOINT_URL for another S3 server. Exits 1 if the place cannot be reached.

    Example: ledgerd store s3://lab/ledgerd
    """
    ledger, copied = options.ledger(), 0
    url = folder if folder and is_url(folder) else None
    if local:
        if folder or share or upload:
            raise click.UsageError("give either a folder or --local.")
        copied = _move_store(ledger, None)
        uploads.forget(ledger.home)
        ledger.home.bucket_file.unlink(missing_ok=True)
    elif folder and not url:
        options.FOLDER.convert(folder, None, None)
        if "://" in folder:
            raise click.UsageError("a store is a folder, or s3://BUCKET/PREFIX.")
        copied = _move_store(ledger, Path(folder))
    if url or share:
        _use_bucket(ledger, url, share)
    ledger = ledger.with_paths()  # It has the old place in mind.
    if upload and not ledger.bucket:
        raise click.UsageError("--upload is for a bucket. Name one: s3://BUCKET/PREFIX.")
    return _report(ledger, copied, sends=bool(url or share or upload))


def _report(ledger: LocalLedger, copied: int, sends: bool) -> StoreResult:
    kept, sent, name, share = ledger.home.kept, None, None, None
    place, is_shared = kept.shared or kept.own, bool(kept.shared)
    lines: list[Line] = [f"copied {count(copied, 'file')}"] if copied else []
    lines.append(f"kept bytes are in {place}" + (", which hosts may share" if is_shared else ""))
    is_away = is_shared and not place.is_dir()
    if is_away:
        lines.append(yellow(f"It is not there now, so new bytes go to {kept.own}."))
    bucket = ledger.bucket
    if bucket:
        sent = uploads.upload(ledger, is_thorough=True) if sends else uploads.look(ledger, bucket)
        name, share = str(bucket.place), bucket.place.share
        lines += [f"{name} gets these bytes: {_SHARED[share]}", *upload_lines(sent)]
    code = int(is_away or bool(sent and sent.trouble))
    return StoreResult(
        place, is_shared, not code, copied, name, share, sent, code=code, lines=lines
    )


def upload_lines(done: UploadInfo | None) -> Iterator[Line]:
    if done and done.files:
        yield f"sent the bucket {count(done.files, 'file')}, {count(done.size, 'byte')}"
    yield from unsent_lines(done)


def unsent_lines(done: UploadInfo | None) -> Iterator[Line]:
    if done and done.trouble:
        yield yellow(done.trouble)
    if done and done.unsent:
        files = count(done.unsent, "file")
        yield f"the bucket is owed {files}, which the next sync or `ledgerd store --upload` sends"


def _move_store(ledger: LocalLedger, folder: Path | None) -> int:
    """Move the store to `folder`, or back into the ledger. Return how many files were copied."""
    home, target = ledger.home, None
    if folder:
        # Each ledger has its own part, so that one's `gc` never meets another's bytes.
        root = audit.first_commit(ledger.git.objects, ledger.state().commit)
        target = disk.make_folder(folder.resolve() / root[:16])
        if not os.access(target, os.W_OK | os.X_OK):
            raise Problem(f"{target} cannot be written to by this account")
    old, new = home.kept, home.kept_in(target)
    if old.shared and not old.shared.is_dir():
        ledger.progress.note(f"{old.shared} is not there, so nothing was copied from it")
    moving = [path for path in old.files() if not path.is_relative_to(target or new.own)]
    # A shared folder has no packs, since each host holds and releases its bytes one by one.
    packs, copied = old.packs() if target else [], len(moving)
    with ledger.progress.working("copying kept bytes"):
        for path in moving:
            new.add(path.name, path)
        for digest in (digest for pack in packs for digest in pack.places):
            with suppress(NotKept):
                new.add(digest, old.fetch(digest).read())
                copied += 1
        new.sync()
    home.set_shared_store(target)
    for pack in packs:
        pack.path.unlink(missing_ok=True)
    if old.hold and old.hold != new.hold:
        old.hold.unlink(missing_ok=True)
    for path in moving:
        if path.is_relative_to(old.own) and Kept(target or new.own).has(path.name):
            path.unlink()
    return copied


def _use_bucket(ledger: LocalLedger, url: str | None, share: Share | None) -> None:
    """Remember a new bucket if it answers, or without a URL change only what is shared."""
    old = ledger.bucket.place if ledger.bucket else None
    share = share or (old.share if old else "needed")
    if url:
        state = ledger.state()
        place = place_at(url, audit.first_commit(ledger.git.objects, state.commit), share)
        Bucket(place, ledger.progress).look(uploads.expected(state))
    elif old:
        place = structs.replace(old, share=share)
    else:
        raise Problem("--share is for a bucket. Name one: `ledgerd store s3://BUCKET/PREFIX`.")
    uploads.forget(ledger.home)
    state_files.save(ledger.home.bucket_file, place)
