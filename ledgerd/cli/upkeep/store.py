from pathlib import Path
from typing import get_args

import click
from msgspec import structs

from ledgerd.base.text import count
from ledgerd.cli import options
from ledgerd.report.lines import Line, yellow
from ledgerd.report.parts.bucket import UploadJson, upload_json, upload_lines
from ledgerd.report.reply import Json, Reply
from ledgerd.store import bucket
from ledgerd.workflows import uploads
from ledgerd.workflows.admin import store

_SHARED = {"needed": "dissent, each row's first evidence and references", "all": "every run's"}


class StoreJson(Json):
    folder: Path
    shared: bool
    reachable: bool
    copied: int
    bucket: str | None
    share: str | None
    upload: UploadJson | None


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
    copied = store.share(session, Path(str(path)) if path else None) if path or local else 0
    if local:
        store.leave_bucket(session)
    if url or share:
        store.use_bucket(session, url, share)
    session = structs.replace(session)  # It has the old place in mind.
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
    return Reply(int(not is_reached), data, [*lines, *upload_lines(sent)])
