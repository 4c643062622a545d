"""Kept bytes in an S3 bucket, each under its SHA-256. Nothing here ever deletes one."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, Literal
from urllib.parse import urlsplit

from msgspec import Struct

from ledgerd.base.errors import Problem
from ledgerd.base.progress import Progress
from ledgerd.base.secrets import without_credentials
from ledgerd.base.text import clip
from ledgerd.store.blob import Blob
from ledgerd.store.kept import Kept, is_name
from ledgerd.system import disk, files

Share = Literal["needed", "all"]

PART = 8 << 20
AT_ONCE = 8
_URL = re.compile(r"(?i:s3)://([a-z0-9][a-z0-9._-]{1,61}[a-z0-9])(?:/([^\0-\x1f?#]{0,800}))?")
_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
_AMAZON = re.compile(r"\.(amazonaws\.com(\.cn)?|api\.aws)\Z")
_CHECKSUMS = ("request_checksum_calculation", "response_checksum_validation")
_MOST_TRIED = 20
_RIGHTS = "It takes credentials with s3:ListBucket and s3:GetObject, and s3:PutObject to send"


class BucketPlace(Struct, frozen=True):
    """Where a bucket is, with no secret. The last three serve a daemon, with no login shell."""

    bucket: str
    prefix: str
    share: Share = "needed"
    endpoint: str | None = None
    profile: str | None = None
    region: str | None = None

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}"


class BucketTrouble(Problem):
    """The bucket did not answer, or refused, after the client's own retries."""


class _Forbidden(BucketTrouble):
    """S3 says this of a missing name too, to a reader who may not list."""


class _Missing(BucketTrouble):
    """The bucket has no such name."""


def is_url(text: str) -> bool:
    return text.lower().startswith("s3:")


def place_at(url: str, root: str, share: Share) -> BucketPlace:
    """Return this ledger's part of a bucket, named for its first commit. Or raise Problem."""
    found = _URL.fullmatch(url.strip())
    if not found:
        # Not quoted, since the usual slip is a secret in it.
        raise Problem(
            "a bucket's address is s3://BUCKET/PREFIX, with the bucket's name in lower case. "
            "A server goes in AWS_ENDPOINT_URL, and credentials where the AWS tools look for them."
        )
    folders = [name for name in (found[2] or "").split("/") if name]
    if {".", ".."} & set(folders):
        raise Problem("a prefix with . or .. in it means different things to different servers")
    prefix = "/".join(folders if folders[-1:] == [root[:16]] else [*folders, root[:16]])
    profile = os.environ.get("AWS_PROFILE")
    return BucketPlace(found[1], prefix, share, _named_endpoint(), profile, _named_region())


def _named_region() -> str | None:
    # botocore reads only the second, though the other AWS tools prefer the first.
    return os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")


def _named_endpoint() -> str | None:
    endpoint = next(filter(None, map(os.environ.get, _ENDPOINTS)), None)
    if endpoint and "@" in urlsplit(endpoint).netloc:
        raise Problem("AWS_ENDPOINT_URL holds a password. Put it in AWS_SECRET_ACCESS_KEY instead")
    return endpoint


class Bucket:
    """A client of one bucket. Its methods raise BucketTrouble."""

    def __init__(self, place: BucketPlace, progress: Progress) -> None:
        self.place, self.progress = place, progress
        self._clients: dict[int, Any] = {}
        self._secrets: list[str | None] = []

    def connect(self) -> Any:
        """Return this process's client. A fork must not share its parent's connections."""
        pid = os.getpid()
        if pid not in self._clients:
            with self._talking("use"):
                self._clients[pid] = self._new_client()
        return self._clients[pid]

    def download(self, digest: str, file: BinaryIO) -> bool:
        """Write the bytes to a file, unchecked. Return False if the bucket has not got them."""
        size = self.size(digest)
        if size is None:
            return False
        with self._talking("read from"):
            counter = self._counter(f"fetching {digest[:12]}", size)
            self.connect().download_fileobj(*self._address(digest), file, Callback=counter)
        return True

    def upload(self, path: Path) -> None:
        """Send a kept file. Past PART it goes in parts, and shows only once all have arrived."""
        with self._talking("write to"), path.open("rb") as file:
            counter = self._counter(f"sending {path.name[:12]}", path.stat().st_size)
            self.connect().upload_fileobj(file, *self._address(path.name), Callback=counter)

    def size(self, digest: str) -> int | None:
        """Return the size of these bytes, or None if it has not got them."""
        bucket, key = self._address(digest)
        with suppress(_Missing), self._talking("read from"):
            return int(self.connect().head_object(Bucket=bucket, Key=key)["ContentLength"])
        return None

    def sizes(self) -> dict[str, int] | None:
        """Return the size of all that it holds, by hash, or None if it may not be listed."""
        with suppress(_Forbidden), self._talking("list"):
            pages = self.connect().get_paginator("list_objects_v2").paginate(**self._scope)
            found = (item for page in pages for item in page.get("Contents", ()))
            return {item["Key"].rpartition("/")[2]: item["Size"] for item in found}
        return None

    def look(self, expected: Iterable[str]) -> None:
        """Raise BucketTrouble unless it can be listed, or has one of the `expected` files.

        A public bucket often lets anyone read, and nobody list.
        """
        try:
            with self._talking("list"):
                self.connect().list_objects_v2(**self._scope, MaxKeys=1)
        except _Forbidden:
            if not any(map(self._shows, islice(expected, _MOST_TRIED))):
                raise

    def _shows(self, digest: str) -> bool:
        with suppress(BucketTrouble):
            return self.size(digest) is not None
        return False

    @property
    def _scope(self) -> dict[str, str]:
        return {"Bucket": self.place.bucket, "Prefix": f"{self.place.prefix}/"}

    def _address(self, digest: str) -> tuple[str, str]:
        return self.place.bucket, f"{self.place.prefix}/{digest[:2]}/{digest}"

    def _counter(self, what: str, size: int) -> Callable[[int], None] | None:
        return self.progress.transfer(what, size) if size >= PART else None

    def _new_client(self) -> Any:
        import boto3
        from botocore import UNSIGNED
        from botocore.config import Config

        is_told = {"AWS_PROFILE", "AWS_ACCESS_KEY_ID"} & os.environ.keys()
        session = boto3.Session(profile_name=None if is_told else self.place.profile)
        found = session.get_credentials()
        self._secrets = [*found.get_frozen_credentials()[:3]] if found else []
        config = Config(
            connect_timeout=5,
            read_timeout=30,
            retries={"mode": "standard"},
            # Anyone may read a public bucket.
            signature_version=None if found else UNSIGNED,
        )
        connect = partial(
            session.client,
            "s3",
            endpoint_url=_named_endpoint() or self.place.endpoint,
            region_name=_named_region() or self.place.region,
        )
        client = connect(config=config)
        if _AMAZON.search(urlsplit(client.meta.endpoint_url).hostname or ""):
            return client
        # Other servers refuse the CRC that boto3 adds, and every file is checked by its SHA-256.
        plain = {
            name: "when_required" for name in _CHECKSUMS if f"AWS_{name.upper()}" not in os.environ
        }
        return connect(config=config.merge(Config(**plain)))

    @contextmanager
    def _talking(self, doing: str) -> Iterator[None]:
        try:
            from botocore.exceptions import ClientError
        except ImportError:
            cause = "a bucket needs the extra `s3`: `pip install '.[s3]'` in ledgerd's source"
            raise BucketTrouble(cause) from None
        try:
            yield
        except (Problem, MemoryError):
            raise
        except Exception as error:  # boto3, s3transfer and urllib3 have no base class in common.
            is_of_a_file = isinstance(error, OSError) and error.errno
            if is_of_a_file and not isinstance(error, ConnectionError):
                raise  # This host's own disk.
            answer = error.response if isinstance(error, ClientError) else {}
            status = answer.get("ResponseMetadata", {}).get("HTTPStatusCode")
            said = ": ".join(filter(None, map(answer.get("Error", {}).get, ("Code", "Message"))))
            said = without_credentials(said or str(error) or repr(error), *self._secrets)
            said = clip(said, 300).rstrip(".")
            if status == 403:
                said += f". {_RIGHTS}" if self._secrets else f". {_RIGHTS}, and none were found"
            kind = {403: _Forbidden, 404: _Missing}.get(status, BucketTrouble)
            raise kind(f"cannot {doing} {self.place}: {said}") from None


class KeptWithBucket(Kept):
    """Kept bytes with a bucket behind them. What is fetched is checked, and then kept here."""

    def __init__(self, local: Kept, bucket: Bucket) -> None:
        super().__init__(local.own, local.shared, local.hold)
        self._bucket = bucket
        self._absent: set[str] = set()
        self._is_down = False

    def prefetch(self, digests: Iterable[str]) -> None:
        lacking = [digest for digest in set(digests) if not self.path_of(digest)]
        # The first alone, so that an outage is met once.
        if lacking and self.has(lacking[0]):
            with ThreadPoolExecutor(AT_ONCE) as pool:
                list(pool.map(self._download, lacking[1:]))

    def _find(self, digest: str) -> Blob | None:
        found = super()._find(digest)
        if not found and self._download(digest):
            return super()._find(digest)
        return found

    def _download(self, digest: str) -> bool:
        if self._is_down or digest in self._absent or not is_name(digest):
            return False
        try:
            if self._received(digest):
                return True
        except (BucketTrouble, OSError) as error:
            if not self.trouble:
                self._bucket.progress.note(f"{error}. Going on with this host's own bytes")
            self.trouble = str(error)
            self._is_down = not isinstance(error, _Forbidden)
        self._absent.add(digest)
        return False

    def _received(self, digest: str) -> bool:
        with disk.temporary_name(disk.make_folder(self.own / digest[:2])) as draft:
            with draft.open("wb") as file:
                with suppress(OSError):
                    disk.try_lock(file.fileno())  # Or `gc` would take it for a killed command's.
                if not self._bucket.download(digest, file):
                    return False
            if files.hash_file(draft).sha256 == digest:
                draft.replace(draft.with_name(digest))
                return True
        self._bucket.progress.note(
            f"{self._bucket.place}/{digest[:2]}/{digest} does not match its hash, and was not "
            "used. Delete it there, and run `ledgerd store --upload` where the run was made"
        )
        return False
