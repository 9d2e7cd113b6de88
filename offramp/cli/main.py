"""Commands and flags. Each command imports its modules only when it runs, so help is quick."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from offramp.cli.options import (
    CONFIG_HELP,
    BatchOptions,
    Config,
    ConnectionOptions,
    Context,
    GlobalOptions,
    HostOptions,
    Kubeconfig,
    LimitOptions,
    MaxUnavailable,
    NodeOptions,
    Reason,
    Schema,
    Selector,
    StartOptions,
    Surge,
    TableOutput,
    Yes,
    option,
    with_options,
)
from offramp.local.memory import collect_seldom
from offramp.model.errors import OfframpError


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
    "Exit status: 0 done, 1 failed, 2 bad usage or configuration, 3 refused as unsafe, 4 aborted, "
    "5 still running at --timeout, 6 incomplete."
)
lab_app = _app("A disposable real control plane on this machine.")


def _command(name: str, parent: typer.Typer = app, **more: Any) -> Callable[..., Any]:
    return lambda function: parent.command(name, **more)(with_options(function))


def _complete_target(incomplete: str) -> list[str]:
    from offramp.cli.completion import targets

    return [target for target in targets() if target.startswith(incomplete)]


def _target(help: str, metavar: str = "TARGET") -> Any:
    return typer.Argument(help=help, metavar=metavar, autocompletion=_complete_target)


Target = Annotated[str, _target("A node's name, member/<hex id>, group/<name> or batch/<name>.")]
Nodes = Annotated[list[str] | None, _target("Nodes' names. Or give -l or --all.", "[NODE]...")]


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


@_command("init")
async def init(options: ConnectionOptions) -> None:
    """Write an offramp.yaml that is tied to this cluster."""
    from offramp.cli import init

    await init.run(options)


@_command("remove")
async def remove(
    options: GlobalOptions,
    how: StartOptions,
    limits: LimitOptions,
    targets: Annotated[
        list[str] | None, _target("Nodes' names, or member/<hex id>. Or give -l.", "[TARGET]...")
    ] = None,
    selector: Selector = None,
    provider: Annotated[
        str | None, option("--provider", metavar="NAME", help="Who destroys the machine.")
    ] = None,
    max_unavailable: MaxUnavailable = None,
    surge: Surge = False,
    reason: Reason = None,
) -> int:
    """Remove nodes: show the plan, ask, run and follow.

    Repeating it attaches to the running removal.
    """
    from offramp.cli import controls, start

    return await start.remove(
        options,
        how,
        targets or (),
        selector,
        provider,
        controls.limits(limits),
        reason or "",
        surge,
        max_unavailable,
    )


@_command("rollout")
async def rollout(
    options: GlobalOptions,
    how: StartOptions,
    file: Annotated[Path, option("-f", "--file", help="A NodeGroup manifest, or - for stdin.")],
    replicas: Annotated[int | None, option("--replicas", help="Overrides the file.", min=0)] = None,
    version: Annotated[str | None, option("--version", help="Overrides the file.")] = None,
    group: Annotated[str | None, option("--group", help="Which of the file's groups.")] = None,
    surge: Surge = False,
    reason: Reason = None,
) -> int:
    """Scale or upgrade a group. Needs no CRD.

    Repeating it updates the running rollout.
    """
    from offramp.cli import start
    from offramp.files.manifests import load_group

    return await start.rollout(
        options, how, load_group(file, group, replicas, version), surge, reason
    )


@_command("drain")
async def drain(
    options: GlobalOptions,
    how: StartOptions,
    limits: LimitOptions,
    host: HostOptions,
    which: NodeOptions,
    nodes: Nodes = None,
    duration: Annotated[
        str | None, option("--for", metavar="D", help="Report a node that is out for longer.")
    ] = None,
    max_unavailable: MaxUnavailable = None,
    reason: Reason = None,
) -> int:
    """Take nodes out of service, until `offramp return`.

    It exits 0 once they are drained.
    """
    from offramp.cli import maintenance

    given = maintenance.given(
        limits, host, which, duration=duration, max_unavailable=max_unavailable
    )
    return await maintenance.run(options, how, lambda o: o.plan_drain(nodes or (), **given), reason)


@_command("return")
async def return_to_service(
    options: GlobalOptions,
    how: StartOptions,
    which: NodeOptions,
    nodes: Nodes = None,
    force: Annotated[bool, option("--force", help="Skip the proof. Needs --reason.")] = False,
    reason: Reason = None,
) -> int:
    """Prove that nodes are well, and put them back."""
    from offramp.cli import maintenance

    given = maintenance.given(LimitOptions(), which)
    return await maintenance.run(
        options, how, lambda o: o.plan_return(nodes or (), **given), reason, force
    )


@_command("reboot")
async def reboot(
    options: GlobalOptions,
    how: StartOptions,
    limits: LimitOptions,
    host: HostOptions,
    batch: BatchOptions,
    which: NodeOptions,
    nodes: Nodes = None,
    if_needed: Annotated[bool, option("--if-needed", help="Ask the provider first.")] = False,
    reason: Reason = None,
) -> int:
    """Drain, reboot, prove and put back nodes.

    Repeating it attaches, or goes on with the nodes that are not done.
    """
    from offramp.cli import maintenance

    given = maintenance.given(limits, host, batch, which, if_needed=if_needed)
    return await maintenance.run(
        options, how, lambda o: o.plan_reboot(nodes or (), **given), reason
    )


@_command("maintain")
async def maintain(
    options: GlobalOptions,
    how: StartOptions,
    limits: LimitOptions,
    host: HostOptions,
    batch: BatchOptions,
    which: NodeOptions,
    action: Annotated[str, typer.Argument(metavar="ACTION", help="Its name in offramp.yaml.")],
    nodes: Nodes = None,
    reason: Reason = None,
) -> int:
    """Like reboot, around an action such as patching."""
    from offramp.cli import maintenance

    given = maintenance.given(limits, host, batch, which)
    return await maintenance.run(
        options, how, lambda o: o.plan_maintenance(action, nodes or (), **given), reason
    )


@_command("upgrade")
async def upgrade(
    options: GlobalOptions,
    how: StartOptions,
    limits: LimitOptions,
    host: HostOptions,
    batch: BatchOptions,
    version: Annotated[str, typer.Argument(metavar="VERSION", help="Such as v1.34.3.")],
    selector: Selector = None,
    via: Annotated[
        list[str] | None,
        option("--via", metavar="VERSION", help="A version of each minor on the way."),
    ] = None,
    ignore_check: Annotated[
        list[str] | None,
        option("--ignore-check", metavar="NAME", help="Go on although this check has failed."),
    ] = None,
    reason: Reason = None,
) -> int:
    """Upgrade Kubernetes in place.

    The control plane goes first, and then the workers.
    Repeating it attaches, or goes on with the nodes that are not done.
    """
    from offramp.cli import maintenance

    given = maintenance.given(limits, host, batch, selector=selector)
    given |= {"via": maintenance.split(via), "ignore_checks": maintenance.split(ignore_check)}
    return await maintenance.run(options, how, lambda o: o.plan_upgrade(version, **given), reason)


@_command("status")
async def status(
    options: GlobalOptions,
    target: Annotated[str | None, _target("Default: list them all.", "[TARGET]")] = None,
    watch: Annotated[bool, option("--watch", "-w", help="Keep it up to date.")] = False,
    finished: Annotated[
        int,
        option(
            "--finished", metavar="N", help="How many finished ones to list. Default 10.", min=0
        ),
    ] = 10,
) -> int:
    """Show what is under way, and what it waits for."""
    from offramp.cli.status import show

    return await show(options, target, watch, finished)


@_command("set")
async def set_limits(
    options: GlobalOptions,
    limits: LimitOptions,
    target: Target,
    max_unavailable: MaxUnavailable = None,
    reason: Reason = None,
    yes: Yes = False,
) -> int:
    """Change limits mid-flight.

    A limit counts from the start of its step. The value `clear` withdraws yours.
    """
    from offramp.cli import controls

    return await controls.set_limits(
        options, target, controls.limits(limits), max_unavailable, reason, yes
    )


@_command("force")
async def force(
    options: GlobalOptions,
    node: Annotated[str, _target("The node that is being drained.", "NODE")],
    pod: Annotated[list[str], option("--pod", metavar="NAMESPACE/NAME", help="Once for each pod.")],
    reason: Annotated[str, option("--reason", help="Recorded with your name.")],
    more: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
) -> None:
    """Delete these pods only, past their disruption budgets."""
    from offramp.cli import controls, maintenance

    await controls.force(options, node, maintenance.split([*pod, *(more or ())]), reason)


def _control(name: str, help: str) -> None:
    @_command(name, help=help)
    async def command(options: GlobalOptions, target: Target, reason: Reason = None) -> None:
        from offramp.cli import controls

        await controls.control(options, name, target, reason)


_control("pause", "Stop a node where it is, or a group or a batch between nodes.")
_control("resume", "Go on after a pause, or confirm what a group waits for.")
_control("abort", "Undo and end, unless past the point of no return.")


@_command("release")
async def release(
    options: GlobalOptions,
    target: Target,
    hook: Annotated[str, typer.Argument(metavar="HOOK", help="Its name, as status shows it.")],
    reason: Reason = None,
) -> None:
    """Go on without a hook or a gate, or confirm a step done by hand."""
    from offramp.cli import controls

    await controls.release(options, target, hook, reason)


@_command("approve")
async def approve(
    options: GlobalOptions, target: Target, reason: Reason = None, yes: Yes = False
) -> int:
    """Show what an operation needs an approval for, and give it."""
    from offramp.cli import controls

    return await controls.approve(options, target, reason, yes)


@_command("history")
async def history(
    options: ConnectionOptions,
    target: Annotated[str | None, _target("Default: all of them.", "[TARGET]")] = None,
    since: Annotated[str | None, option("--since", metavar="D", help="Such as 12h or 30d.")] = None,
    forced: Annotated[
        bool, option("--forced", help="Only runs that overrode a protection.")
    ] = False,
    output: Annotated[
        TableOutput, option("-o", "--output", help="Default: text.", case_sensitive=False)
    ] = TableOutput.TEXT,
) -> None:
    """Show every run: who did what, when and why."""
    from offramp.cli import history

    await history.show(options, target, since, forced, output)


@_command("doctor")
async def doctor(options: GlobalOptions) -> int:
    """Check access, rights, etcd, Temporal and providers."""
    from offramp.cli import doctor

    return await doctor.run(options)


@_command("unlock")
async def unlock(options: GlobalOptions) -> None:
    """Free the locks of an operation that no longer runs."""
    from offramp.cli import controls

    await controls.unlock(options)


@_command("worker")
async def worker(
    config: Annotated[
        list[Path] | None, option("--config", help=f"Once for each cluster. {CONFIG_HELP}")
    ] = None,
    health_address: Annotated[
        str | None, option("--health-address", metavar="HOST:PORT", help="/healthz and /readyz.")
    ] = None,
    metrics_address: Annotated[
        str | None, option("--metrics-address", metavar="IP:PORT", help="/metrics.")
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Run the service: Temporal worker and controller."""
    from offramp.local.processes import module_command, module_environment

    files = config if isinstance(config, list) else [config]  # Before the command, there is one.
    flags: list[tuple[str, object]] = [("config", file) for file in files]
    flags += [("kubeconfig", kubeconfig), ("context", context)]
    flags += [("health-address", health_address), ("metrics-address", metrics_address)]
    command = module_command("worker", *(f"--{name}={value}" for name, value in flags if value))
    os.execve(command[0], command, module_environment())


@_command("install")
async def install(
    options: ConnectionOptions,
    show: Annotated[bool, option("--print", help="Print the manifests instead.")] = False,
    authorization: Annotated[
        bool, option("--authorization", help="Also what `authorization: Cluster` needs.")
    ] = False,
) -> None:
    """Install the NodeGroup CRD and the service's RBAC."""
    from offramp.cli import setup

    await setup.install(options, show, authorization)


@_command("schema")
async def schema(
    _: ConnectionOptions, kind: Annotated[Schema, typer.Argument(metavar="config|nodegroup")]
) -> None:
    """Print the JSON Schema of offramp.yaml, or of a NodeGroup."""
    from offramp.files.schemas import schema_text

    print(schema_text(kind))


@_command("uninstall")
async def uninstall(
    options: ConnectionOptions,
    force: Annotated[bool, option("--force", help="Even with operations under way.")] = False,
) -> None:
    """Remove all that Offramp has put in the cluster."""
    from offramp.cli import setup

    await setup.uninstall(options, force)


@_command("demo")
async def demo(
    _: ConnectionOptions,
    upgrade: Annotated[bool, option("--upgrade", help="Also upgrade from 1.33 to 1.34.")] = False,
    keep: Annotated[bool, option("--keep", help="Leave the lab up until Ctrl-C.")] = False,
) -> None:
    """Watch a rolling reboot and a removal, on a lab of its own.

    It never touches the cluster that your kubeconfig names.
    """
    from offramp.cli import demo

    await demo.tell(upgrade, keep)


app.add_typer(lab_app, name="lab")


@_command("up", lab_app)
async def lab_up(
    _: ConnectionOptions,
    control_planes: Annotated[int, option("--control-planes", help="Default 3.", min=1, max=7)] = 3,
    workers: Annotated[int, option("--workers", help="Default 2.", min=0, max=1000)] = 2,
    version: Annotated[str, option("--version", help="v1.34.3 (default) or v1.33.4.")] = "v1.34.3",
    flavour: Annotated[
        str, option("--flavour", help="kubeadm (default), kubespray, k0s, k3s or rke2.")
    ] = "kubeadm",
    no_worker: Annotated[bool, option("--no-worker", help="Do not run offramp worker.")] = False,
) -> None:
    """Start the lab in the background."""
    from offramp.cli import lab

    await lab.up(control_planes, workers, version, flavour, not no_worker)


@_command("env", lab_app)
async def lab_env(_: ConnectionOptions) -> None:
    """Print exports for kubectl, etcdctl, temporal and offramp."""
    from offramp.cli import lab

    await lab.env()


def _power(name: str, help: str) -> None:
    @_command(name, lab_app, help=help)
    async def command(
        _: ConnectionOptions, machine: Annotated[str, _target("Its name.", "NODE")]
    ) -> None:
        from offramp.cli import lab

        await lab.power(name, machine)


_power("stop", "Cut a machine's power.")
_power("start", "Switch a machine on, with a new boot ID.")
_power("reboot", "Reboot a machine, as a person would.")


@_command("down", lab_app)
async def lab_down(_: ConnectionOptions) -> None:
    """Stop the lab and delete its data."""
    from offramp.cli import lab

    await lab.down()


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
        from offramp.local.folders import DiskFull, is_disk_full, state_folder

        if not is_disk_full(error):
            raise
        sys.exit(f"offramp: {DiskFull(error.filename or state_folder())}")
