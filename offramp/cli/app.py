"""The `offramp` command itself, and how its subcommands are declared."""

from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from offramp.cli.options import (
    Config,
    Context,
    Kubeconfig,
    option,
    with_options,
)

_TASKS = {
    "Work on nodes": ("reboot", "maintain", "run", "upgrade", "drain", "return", "apply"),
    "Add and remove machines": ("add", "remove", "rollout"),
    "Look after the control plane": ("etcd", "certs", "reconfigure"),
    "See what is going on": ("status", "logs", "history", "ui", "doctor"),
    "Steer an operation": ("pause", "resume", "abort", "skip", "set"),
    "Get past what it waits for": ("approve", "release", "force", "unlock"),
    "Set up": ("init", "install", "uninstall", "worker", "schema"),
    "Try it out": ("demo", "lab"),
}


class _ByTask(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for task, names in _TASKS.items():
            with formatter.section(task):
                rows = [(f"{n:<11}", self.commands[n].get_short_help_str(64)) for n in names]
                formatter.write_dl(rows)


def new_app(help: str, **more: Any) -> typer.Typer:
    return typer.Typer(
        help=help,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        **more,
    )


app = new_app(
    "Take Kubernetes nodes out of service safely.\n\n"
    "Exit status: 0 done, 1 failed, 2 bad usage or configuration, 3 refused as unsafe, 4 aborted, "
    "5 still running at --timeout, 6 incomplete.",
    cls=_ByTask,
)


def command(name: str, parent: typer.Typer = app, **more: Any) -> Callable[..., Any]:
    return lambda function: parent.command(name, **more)(with_options(function))


def _complete_target(incomplete: str) -> list[str]:
    from offramp.cli.completion import targets

    return [target for target in targets() if target.startswith(incomplete)]


def target_argument(help: str, metavar: str = "TARGET") -> Any:
    return typer.Argument(help=help, metavar=metavar, autocompletion=_complete_target)


Target = Annotated[
    str, target_argument("A node's name, or a target that status lists, like batch/<name>.")
]


Nodes = Annotated[
    list[str] | None, target_argument("Nodes' names. Or give -l or --all.", "[NODE]...")
]


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"offramp {version('offramp')}")
        raise typer.Exit


@app.callback()
def _root(
    ctx: typer.Context,
    config: Config = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    version: Annotated[
        bool, option("--version", help="Print the version.", callback=_version, is_eager=True)
    ] = False,
) -> None:
    ctx.obj = {"config": config, "kubeconfig": kubeconfig, "context": context}
