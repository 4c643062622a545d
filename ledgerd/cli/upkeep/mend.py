from ledgerd.base.text import count, short
from ledgerd.cli import options
from ledgerd.report.lines import Line, green, red, yellow
from ledgerd.report.reply import Json, Reply
from ledgerd.report.team.clone import SalvagedJson
from ledgerd.workflows.admin.mend import mend


class MendJson(Json):
    tip: str
    steps: list[str]
    salvaged: SalvagedJson | None
    given_up: list[str]
    refused: list[str]


@options.value(
    "--from URL", "A backup or another copy to take from. Default: the hub.", to="source"
)
@options.branch_option
@options.flag("--accept-loss", "Go on without the records that no copy has.")
def command(source: str | None, branch: str | None, accept_loss: bool) -> Reply:
    """Repair a damaged ledger, and get back what main has lost.

    Damaged files go to the ledger's damaged/ folder. Exits 1 if a tip that this host has seen
    cannot be had again.

    Example: ledgerd mend --from /backup/ledger.git
    """
    session = options.session()
    done = mend(session, source, branch, accept_loss)
    lines: list[Line] = list(done.steps)
    if saved := done.salvaged:
        lines.append(f"offered the rules {count(saved.records, 'record')} that main had lost")
        lines += [red(f"lost: {title}") for title in saved.lost]
        if saved.unsigned:
            runs = count(saved.unsigned, "run")
            lines.append(
                yellow(f"{runs} had no signed commit left: see {session.home.spool.parked}")
            )
    lines += [yellow(f"parked {short(one.id)}: refused ({one.refusal})") for one in done.refused]
    for tip in done.given_up:
        lines.append(
            red(f"gave up {tip}. What is lost may have been dissent: run your rows again.")
        )
    said = "mended" if done.steps or saved else "nothing needed mending"
    lines.append(green(f"{said}: every rule holds up to {done.tip}"))
    if done.needs_hub:
        lines.append(f"next: the hub's address was lost: `{session.command('sync', 'URL')}`")
    return Reply(0, MendJson.of(done, refused=[one.id for one in done.refused]), lines)
