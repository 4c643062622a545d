"""What a daemon is told on its command line."""

from dataclasses import dataclass
from pathlib import Path

from ledgerd.ledger import LocalLedger
from ledgerd.project import config


@dataclass(frozen=True)
class Settings:
    jobs: int = 1
    sync_every: float = 60
    poll: bool = False
    metrics_file: Path | None = None
    metrics_port: int | None = None
    no_cosign: bool = False

    def words(self) -> list[str]:
        file = self.metrics_file and self.metrics_file.absolute()
        options = {"--jobs": self.jobs, "--metrics-file": file, "--metrics-port": self.metrics_port}
        given = [word for flag, value in options.items() if value for word in (flag, str(value))]
        if self.sync_every != Settings.sync_every:
            given += ["--sync-every", f"{self.sync_every:g}"]
        return given + ["--poll"] * self.poll + ["--no-cosign"] * self.no_cosign


def project_file(ledger: LocalLedger) -> Path:
    """It need not exist yet."""
    return config.locate(ledger.paths.config) or ledger.home.path.parent / config.FILE_NAME
