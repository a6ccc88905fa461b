"""The `engine` command. Each module here adds its commands to `app` or `fit`.

They import the rest of the project inside the command, so that `engine --help` answers at once.
"""

import typer

from engine.packages import claim

app = typer.Typer(
    help="Gaze features, weak labels and masks, live from medical image reading.",
    no_args_is_help=True,
    add_completion=False,
    context_settings={"max_content_width": 120},
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they print local variables, which may hold patient data
)
fit = typer.Typer(help="Fit a model to a study.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(fit, name="fit")


@app.callback()
def _claim_packages(context: typer.Context) -> None:
    claim("nodes")
    if context.invoked_subcommand not in ("run", "process", "doctor", "view"):  # whose nodes may need a user's `models`
        claim("models")
