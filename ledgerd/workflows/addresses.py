"""The hub that a typed URL and --branch stand for."""

import os
from contextlib import suppress
from pathlib import Path

from ledgerd.base.errors import Problem
from ledgerd.project.source_repo import SourceRepo
from ledgerd.repo.hub import Hub, HubAddress
from ledgerd.repo.remote import branch_named, hub_url


def hub_address(upstream: Hub, url: str | None, branch: str | None) -> HubAddress | None:
    """A branch is remembered with its URL, and another URL starts again from main."""
    known = upstream.address
    if url is None:
        return known and (known if branch is None else HubAddress(known.url, branch_named(branch)))
    typed = typed_address(url, branch)
    return known if known and branch is None and known.url == typed.url else typed


def typed_address(url: str, branch: str | None) -> HubAddress:
    name = "main" if branch is None else branch_named(branch)
    return HubAddress(_of_remote(url) or hub_url(url), name)


def _of_remote(name: str) -> str | None:
    """For `origin`, or any other remote of the checkout that the user is in."""
    with suppress(Problem):
        if name.isprintable() and not (os.path.lexists(name) or {":", "/"} & set(name)):
            project = SourceRepo.around(Path.cwd())
            if project.top and (url := project.ask("remote", "get-url", "--push", "--", name)):
                is_path = ":" not in url.partition("/")[0]
                return hub_url(str(project.top / os.path.expanduser(url)) if is_path else url)
    return None
