"""The flags that several commands share, and the decorator that gives them to a command."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from offramp.model.errors import BadInput, OfframpError


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"


class TableOutput(StrEnum):
    TEXT = "text"
    JSON = "json"
    CSV = "csv"


class Schema(StrEnum):
    CONFIG = "config"
    NODE_GROUP = "nodegroup"


def option(*names: str, help: str, metavar: str | None = None, **more: Any) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False, **more)


CONFIG_HELP = "Default: OFFRAMP_CONFIG, or ./offramp.yaml if it exists."
Config = Annotated[Path | None, option("--config", help=CONFIG_HELP)]
Kubeconfig = Annotated[Path | None, option("--kubeconfig", help="Default: KUBECONFIG.")]
Context = Annotated[str | None, option("--context", help="The kubeconfig's context.")]
Format = Annotated[Output, option("-o", "--output", help="Default: text.", case_sensitive=False)]
Reason = Annotated[str | None, option("--reason", help="Recorded with your name.")]
Selector = Annotated[
    str | None, option("-l", "--selector", metavar="SELECTOR", help="As kubectl takes it.")
]
Exclude = Annotated[
    list[str] | None, option("--exclude", metavar="NODE", help="Leave it out. May be repeated.")
]
FleetFlag = Annotated[
    Path | None, option("--fleet", metavar="FILE", help="Do it for every cluster in this file.")
]
Surge = Annotated[bool, option("--surge", help="Start a Deployment's new pod before evicting.")]
Yes = Annotated[bool, option("--yes", "-y", help="Do not ask.")]
MaxUnavailable = Annotated[
    str | None,
    option("--max-unavailable", metavar="N", help="Worker nodes at once: 3, or 25%. Default 1."),
]


@dataclass(frozen=True)
class ConnectionOptions:
    config: Config = None
    kubeconfig: Kubeconfig = None
    context: Context = None

    @property
    def connection_flags(self) -> tuple[Path | None, Path | None, str | None]:
        return self.config, self.kubeconfig, self.context

    def require_no_cluster(self) -> None:
        if flags := self.flags():
            cause = f"--fleet names the clusters, so {flags[0].partition('=')[0]} has no meaning"
            raise BadInput(cause, "Put that in each cluster's offramp.yaml.")

    def flags(self) -> list[str]:
        """Returns these flags as text, to repeat in a suggested command."""
        given = zip(("config", "kubeconfig", "context"), self.connection_flags, strict=True)
        return [f"--{name}={value}" for name, value in given if value]


@dataclass(frozen=True)
class GlobalOptions(ConnectionOptions):
    output: Format = Output.TEXT

    @property
    def json(self) -> bool:
        return self.output is Output.JSON


@dataclass(frozen=True)
class LimitOptions:
    drain_timeout: Annotated[
        str | None, option("--drain-timeout", metavar="D", help="Such as 90s, 10m, 2d or none.")
    ] = None
    on_drain_timeout: Annotated[
        str | None,
        option(
            "--on-drain-timeout", metavar="force|hold", help="Delete the pods, or stop evicting."
        ),
    ] = None
    volume_timeout: Annotated[
        str | None,
        option("--volume-timeout", metavar="D", help="Then go on with volumes attached."),
    ] = None


@dataclass(frozen=True)
class StartOptions:
    dry_run: Annotated[bool, option("--dry-run", help="Show the plan. Writes nothing.")] = False
    yes: Yes = False
    detach: Annotated[bool, option("--detach", help="Return once it has started.")] = False
    timeout: Annotated[
        str | None,
        option("--timeout", metavar="D", help="Then stop following and exit 5. It goes on."),
    ] = None
    ignore_window: Annotated[
        bool, option("--ignore-window", help="Go ahead outside the windows. Needs --reason.")
    ] = False


@dataclass(frozen=True)
class NodeOptions:
    selector: Selector = None
    all_nodes: Annotated[bool, option("--all", help="Every Node.")] = False
    exclude: Exclude = None


@dataclass(frozen=True)
class HostOptions:
    provider: Annotated[
        str | None, option("--provider", metavar="NAME", help="Who works on the hosts.")
    ] = None
    min_ready: Annotated[
        str | None, option("--min-ready", metavar="D", help="How long a node must then stay Ready.")
    ] = None
    accept_outage: Annotated[
        bool, option("--accept-outage", help="Stop one of only one or two etcd voters.")
    ] = False
    surge: Surge = False


@dataclass(frozen=True)
class BatchOptions:
    max_unavailable: MaxUnavailable = None
    name: Annotated[
        str | None, option("--name", metavar="NAME", help="The batch's. Default: the action's.")
    ] = None
    restart: Annotated[
        bool, option("--restart", help="Also do the nodes that an unfinished batch has done.")
    ] = False
    go_on: Annotated[
        bool, option("--continue", help="Go on from an unfinished batch, however old it is.")
    ] = False
    retries: Annotated[
        int | None, option("--retries", metavar="N", help="Of a failed action. Default 2.", min=0)
    ] = None
    max_failures: Annotated[
        int | None,
        option("--max-failures", metavar="N", help="Past this, no node starts. Default 0.", min=0),
    ] = None


def with_options(function: Callable[..., Any]) -> Callable[..., None]:
    """Turns each dataclass parameter into one flag for each field, and runs the coroutine."""
    own = inspect.signature(function).parameters
    groups: Any = {name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @wraps(function)
    def command(ctx: typer.Context, **given: Any) -> None:
        import asyncio

        # As with kubectl, the connection flags may also come before the command.
        given |= {key: v for key, v in ctx.find_root().obj.items() if not given.get(key)}
        given |= {name: groups[name](*map(given.get, keys)) for name, keys in fields.items()}
        try:
            raise typer.Exit(asyncio.run(function(**{name: given[name] for name in own})) or 0)
        except OfframpError as error:
            if given.get("output") == Output.JSON:
                from offramp.cli.text import print_error_as_json

                print_error_as_json(error)
            raise

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [inspect.Parameter("ctx", keyword, annotation=typer.Context)]
    parameters += [p for name, p in own.items() if name not in groups]
    parameters += [p for each in reversed(fields.values()) for p in each.values()]
    command.__dict__["__signature__"] = inspect.Signature(
        [p.replace(kind=keyword) for p in parameters]
    )
    command.__annotations__ = {p.name: p.annotation for p in parameters}
    return command
