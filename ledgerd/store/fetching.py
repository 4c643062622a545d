"""Kept bytes, with a bucket behind them for what this host has not got."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from ledgerd.store.blob import Blob
from ledgerd.store.bucket import AT_ONCE, Bucket, BucketTrouble
from ledgerd.store.kept import Kept, is_name
from ledgerd.system import disk, hashing


class Fetching(Kept):
    """What it fetches is checked, and then kept here like any other bytes."""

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
        return super()._find(digest) or (super()._find(digest) if self._download(digest) else None)

    def _download(self, digest: str) -> bool:
        if self._is_down or digest in self._absent or not is_name(digest):
            return False
        try:
            with disk.temporary_name(disk.make_folder(self.own / digest[:2])) as draft:
                if self._received(digest, draft):
                    draft.replace(draft.with_name(digest))
                    return True
        except (BucketTrouble, OSError) as error:
            if not self.trouble:
                self._bucket.progress.note(f"{error}. Going on with this host's own bytes")
            self.trouble = str(error)
            # S3 says 403 for a missing name to a reader who may not list.
            self._is_down = getattr(error, "status", None) != 403
        self._absent.add(digest)
        return False

    def _received(self, digest: str, draft: Path) -> bool:
        with draft.open("wb") as file:
            with suppress(OSError):
                disk.try_lock(file.fileno())  # Or `gc` would take it for a killed command's.
            if not self._bucket.download(digest, file):
                return False
        if not (is_whole := hashing.hash_file(str(draft)).sha256 == digest):
            self._bucket.progress.note(
                f"{self._bucket.place}/{digest[:2]}/{digest} does not match its hash, and was not "
                "used. Delete it there, and run `ledgerd store --upload` where the run was made"
            )
        return is_whole
