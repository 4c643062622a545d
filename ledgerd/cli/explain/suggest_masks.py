from ledgerd.cli import options
from ledgerd.report.explain.suggest_masks import suggestion_reply
from ledgerd.report.reply import Reply
from ledgerd.workflows.inspecting.suggest_masks import suggest


@options.procedure_arguments
@options.rev_option
def command(procedure: str, params: tuple[str, ...]) -> Reply:
    """Print, as TOML, the narrowest masks under which the kept runs agree.

    It applies nothing. A mask for what looks like real state is commented out.

    Example: ledgerd suggest-masks one-turn save=t20.sav.xz
    """
    return suggestion_reply(suggest(options.session(), procedure, list(params)))
