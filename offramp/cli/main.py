"""Commands and flags. Each command imports its work only when it runs, so help comes at once."""

import os
import sys
from collections.abc import Callable, Coroutine
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from offramp.cli.options import GlobalOptions
from offramp.host.memory import collect_seldom
from offramp.model.errors import OfframpError


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"


def _app(help: str) -> typer.Typer:
    return typer.Typer(
        help=help,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


app = _app(
    "Take Kubernetes nodes out of service safely.\n\n"
    "Exit status: 0 done, 1 failed, 2 bad usage or configuration, 3 refused as unsafe, 4 aborted."
)
lab_app = _app("A disposable real control plane on this machine.")


def _option(*names: str, help: str, metavar: str | None = None, **more: Any) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False, **more)


def _complete_target(incomplete: str) -> list[str]:
    from offramp.cli.completion import targets

    return [target for target in targets() if target.startswith(incomplete)]


def _target(help: str, metavar: str = "TARGET") -> Any:
    return typer.Argument(help=help, metavar=metavar, autocompletion=_complete_target)


_CONFIG_HELP = "Default: OFFRAMP_CONFIG, or ./offramp.yaml if it exists."
Config = Annotated[Path | None, _option("--config", help=_CONFIG_HELP)]
Kubeconfig = Annotated[Path | None, _option("--kubeconfig", help="Default: KUBECONFIG.")]
Context = Annotated[str | None, _option("--context", help="The kubeconfig's context.")]
Format = Annotated[Output, _option("-o", "--output", help="Default: text.", case_sensitive=False)]
Target = Annotated[str, _target("A node's name, member/<hex id> or group/<name>.")]
Reason = Annotated[str | None, _option("--reason", help="Recorded with your name.")]
DrainTimeout = Annotated[
    str | None, _option("--drain-timeout", metavar="D", help="Such as 90s, 10m, 2d or none.")
]
OnDrainTimeout = Annotated[
    str | None,
    _option("--on-drain-timeout", metavar="force|hold", help="Delete the pods, or stop evicting."),
]
VolumeTimeout = Annotated[
    str | None, _option("--volume-timeout", metavar="D", help="Then go on with volumes attached.")
]
DryRun = Annotated[bool, _option("--dry-run", help="Show the plan. Writes nothing.")]
Yes = Annotated[bool, _option("--yes", "-y", help="Do not ask.")]
Detach = Annotated[bool, _option("--detach", help="Return once it has started.")]


def _run(work: Callable[[], Coroutine[Any, Any, int | None]]) -> None:
    import asyncio

    raise typer.Exit(asyncio.run(work()) or 0)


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
        bool, _option("--version", help="Print the version.", callback=_version, is_eager=True)
    ] = False,
) -> None:
    ctx.obj = GlobalOptions(config, kubeconfig, context)


def _options(ctx: typer.Context, output: Output = Output.TEXT) -> GlobalOptions:
    """These flags are taken before the command as well as after it, as kubectl takes them."""
    outer, given = ctx.find_root().obj, ctx.params
    config, kubeconfig = given.get("config"), given.get("kubeconfig")
    return GlobalOptions(
        Path(config) if isinstance(config, str | Path) else outer.config,
        Path(kubeconfig) if kubeconfig else outer.kubeconfig,
        given.get("context") or outer.context,
        output is Output.JSON,
    )


@app.command()
def remove(
    ctx: typer.Context,
    targets: Annotated[list[str], _target("Nodes' names, or member/<hex id>.", "TARGET...")],
    drain_timeout: DrainTimeout = None,
    on_drain_timeout: OnDrainTimeout = None,
    volume_timeout: VolumeTimeout = None,
    provider: Annotated[
        str | None, _option("--provider", metavar="NAME", help="Who destroys the machine.")
    ] = None,
    reason: Reason = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    detach: Detach = False,
    output: Format = Output.TEXT,
    config: Config = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Remove nodes: show the plan, ask, run and follow.

    Repeating it attaches to the running removal.
    """
    from offramp.cli import controls, start

    limits = controls.limits(drain_timeout, on_drain_timeout, volume_timeout)
    start_options = start.StartOptions(dry_run, yes, detach)
    _run(
        lambda: start.remove(
            _options(ctx, output), start_options, targets, provider, limits, reason or ""
        )
    )


@app.command()
def rollout(
    ctx: typer.Context,
    file: Annotated[Path, _option("-f", "--file", help="A NodeGroup manifest, or - for stdin.")],
    replicas: Annotated[
        int | None, _option("--replicas", help="Overrides the file.", min=0)
    ] = None,
    version: Annotated[str | None, _option("--version", help="Overrides the file.")] = None,
    group: Annotated[str | None, _option("--group", help="Which of the file's groups.")] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    detach: Detach = False,
    output: Format = Output.TEXT,
    config: Config = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Scale or upgrade a group. Needs no CRD.

    Repeating it updates the running rollout.
    """
    from offramp.cli import start

    start_options = start.StartOptions(dry_run, yes, detach)
    _run(
        lambda: start.rollout(_options(ctx, output), start_options, file, group, replicas, version)
    )


@app.command()
def status(
    ctx: typer.Context,
    target: Annotated[str | None, _target("Default: list them all.", "[TARGET]")] = None,
    watch: Annotated[bool, _option("--watch", "-w", help="Keep it up to date.")] = False,
    output: Format = Output.TEXT,
    config: Config = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show what is leaving, and what it waits for."""
    from offramp.cli.status import show

    _run(lambda: show(_options(ctx, output), target, watch))


@app.command("set")
def set_limits(
    ctx: typer.Context,
    target: Target,
    drain_timeout: DrainTimeout = None,
    on_drain_timeout: OnDrainTimeout = None,
    volume_timeout: VolumeTimeout = None,
    reason: Reason = None,
    output: Format = Output.TEXT,
    config: Config = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Change limits mid-flight.

    A limit counts from the start of its step. The value `clear` withdraws yours.
    """
    from offramp.cli import controls

    limits = controls.limits(drain_timeout, on_drain_timeout, volume_timeout)
    _run(lambda: controls.set_limits(_options(ctx, output), target, limits, reason))


def _control(name: str, help: str) -> None:
    @app.command(name, help=help)
    def command(
        ctx: typer.Context,
        target: Target,
        reason: Reason = None,
        output: Format = Output.TEXT,
        config: Config = None,
        kubeconfig: Kubeconfig = None,
        context: Context = None,
    ) -> None:
        from offramp.cli import controls

        _run(lambda: controls.control(_options(ctx, output), name, target, reason))


_control("pause", "Stop a removal where it is, or a group between machines.")
_control("resume", "Go on after a pause, or confirm what a group waits for.")
_control("abort", "Undo and end, unless past the point of no return.")


@app.command()
def release(
    ctx: typer.Context,
    target: Target,
    hook: Annotated[str, typer.Argument(metavar="HOOK", help="Its name, as status shows it.")],
    reason: Reason = None,
    output: Format = Output.TEXT,
    config: Config = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Let go of a hook, or confirm a manual provider's step."""
    from offramp.cli import controls

    _run(lambda: controls.release(_options(ctx, output), target, hook, reason))


@app.command()
def doctor(
    ctx: typer.Context,
    output: Format = Output.TEXT,
    config: Config = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Check access, rights, etcd, Temporal and providers."""
    from offramp.cli import doctor

    _run(lambda: doctor.run(_options(ctx, output)))


@app.command()
def unlock(
    ctx: typer.Context,
    output: Format = Output.TEXT,
    config: Config = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Free the locks of a removal that no longer runs."""
    from offramp.cli import controls

    _run(lambda: controls.unlock(_options(ctx, output)))


@app.command()
def worker(
    ctx: typer.Context,
    config: Annotated[
        list[Path] | None, _option("--config", help=f"Once for each cluster. {_CONFIG_HELP}")
    ] = None,
    health_address: Annotated[
        str | None, _option("--health-address", metavar="HOST:PORT", help="/healthz and /readyz.")
    ] = None,
    metrics_address: Annotated[
        str | None, _option("--metrics-address", metavar="IP:PORT", help="/metrics.")
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Run the service: Temporal worker and controller."""
    from offramp.host.processes import module_command, module_environment

    options = _options(ctx)
    flags = [
        *(("config", path) for path in config or ()),
        ("config", None if config else options.config),
        ("kubeconfig", options.kubeconfig),
        ("context", options.context),
        ("health-address", health_address),
        ("metrics-address", metrics_address),
    ]
    command = module_command("worker", *(f"--{name}={value}" for name, value in flags if value))
    os.execve(command[0], command, module_environment())


@app.command()
def install(
    ctx: typer.Context,
    show: Annotated[bool, _option("--print", help="Print the manifests instead.")] = False,
    config: Config = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Install the NodeGroup CRD and the service's RBAC."""
    from offramp.cli import setup

    _run(lambda: setup.install(_options(ctx), show))


@app.command()
def uninstall(
    ctx: typer.Context,
    force: Annotated[bool, _option("--force", help="Even with removals under way.")] = False,
    config: Config = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Take everything of ours out, finalizers included."""
    from offramp.cli import setup

    _run(lambda: setup.uninstall(_options(ctx), force))


@app.command()
def demo(
    upgrade: Annotated[bool, _option("--upgrade", help="Also upgrade from 1.33 to 1.34.")] = False,
    keep: Annotated[bool, _option("--keep", help="Leave the lab up until Ctrl-C.")] = False,
    config: Config = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Watch the etcd leader's machine leave a lab of its own.

    It never touches the cluster that your kubeconfig names.
    """
    from offramp.cli import demo

    _run(lambda: demo.tell(upgrade, keep))


app.add_typer(lab_app, name="lab")


@lab_app.command("up")
def lab_up(
    control_planes: Annotated[
        int, _option("--control-planes", help="Default 3.", min=1, max=7)
    ] = 3,
    workers: Annotated[int, _option("--workers", help="Default 2.", min=0, max=1000)] = 2,
    version: Annotated[str, _option("--version", help="v1.34.3 (default) or v1.33.4.")] = "v1.34.3",
    flavour: Annotated[
        str, _option("--flavour", help="kubeadm (default), kubespray, k0s, k3s or rke2.")
    ] = "kubeadm",
    no_worker: Annotated[bool, _option("--no-worker", help="Do not run offramp worker.")] = False,
    config: Config = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Start the lab in the background."""
    from offramp.cli import lab

    _run(lambda: lab.up(control_planes, workers, version, flavour, not no_worker))


@lab_app.command("env")
def lab_env(config: Config = None, kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """Print exports for kubectl, temporal and offramp."""
    from offramp.cli import lab

    _run(lab.env)


@lab_app.command("down")
def lab_down(config: Config = None, kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """Stop the lab and delete its data."""
    from offramp.cli import lab

    _run(lab.down)


def main() -> None:
    collect_seldom()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace", line_buffering=True)  # type: ignore[union-attr]
    try:
        app(prog_name="offramp")
    except OfframpError as error:
        print(f"offramp: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        from offramp.host.folders import DiskFull, is_disk_full, state_folder

        if not is_disk_full(error):
            raise
        sys.exit(f"offramp: {DiskFull(error.filename or state_folder())}")
