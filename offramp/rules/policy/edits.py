"""What an edit of offramp.yaml changes for an operation that is running on the embedded Temporal.

An edit is how a provider or a hook is mended, so it applies. But any command picks it up, with
perhaps nobody looking, so it never takes away what the confirmed plan relied on.
"""

from collections.abc import Sequence
from typing import TypeVar

from pydantic.alias_generators import to_camel

from offramp.model.config import Config

T = TypeVar("T")
_PROTECTIONS = ("drain", "heed_cordons", "await_shutdown")
_IDENTITY = ("cluster", "cluster_uid", "kubeconfig", "context")


def with_edits(confirmed: Config, file: Config) -> Config:
    hooks = {(hook.phase, hook.name): hook for hook in file.hooks}
    gates = {gate.name: gate for gate in (*confirmed.gates, *file.gates)}
    return file.but(
        **{key: getattr(confirmed, key) for key in (*_PROTECTIONS, *_IDENTITY)},
        providers=confirmed.providers | file.providers,
        actions=file.actions | confirmed.actions,
        hooks=[hooks.get((hook.phase, hook.name), hook) for hook in confirmed.hooks],
        gates=list(gates.values()),
        windows=confirmed.windows or file.windows,
        freezes=_both(confirmed.freezes, file.freezes),
        approvals=_both(confirmed.approvals, file.approvals),
        authorization=(confirmed if confirmed.needs_grants else file).authorization,
    )


def describe_edits(confirmed: Config, file: Config) -> str:
    """Returns the end of a sentence about an operation, or nothing if it has nothing to say."""
    now = with_edits(confirmed, file)
    # Where the file names no protection, the difference is only that of two releases' defaults.
    unnamed = set(_PROTECTIONS) - file.given()
    keys = [key for key in Config.model_fields if key not in (*_IDENTITY, *unnamed)]
    applied = [to_camel(key) for key in keys if getattr(now, key) != getattr(confirmed, key)]
    kept = [to_camel(key) for key in keys if getattr(now, key) != getattr(file, key)]
    parts = [f"takes the new {', '.join(applied)}"] if applied else []
    if kept:
        parts.append(f"keeps the {', '.join(kept)} that it was confirmed with")
    return ", and ".join(parts)


def _both(first: Sequence[T], second: Sequence[T]) -> list[T]:
    return [*first, *(each for each in second if each not in first)]
