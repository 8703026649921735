import typer


def alone(module):
    """One command of `mindgames`, as a program of its own."""
    app = typer.Typer()
    app.command()(module.command)
    return app
