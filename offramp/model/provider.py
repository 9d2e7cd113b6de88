"""A provider's entry in offramp.yaml. Its `type` says which model reads the other keys."""

import re
from datetime import timedelta
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import (
    BeforeValidator,
    Field,
    GetJsonSchemaHandler,
    SerializeAsAny,
    ValidationInfo,
    model_validator,
)
from pydantic.alias_generators import to_camel, to_snake

from offramp.model.base import Json, UserInput
from offramp.model.duration import Duration
from offramp.model.wording import join_some, one_line

if TYPE_CHECKING:
    from offramp.providers.provider import Provider, ProviderContext

CREATE, DESTROY, STATUS = "create", "destroy", "status"
REBOOT, NEEDS_REBOOT, ON_HOST = "reboot", "needsReboot", "onHost"
FETCH, UPGRADE, UPGRADE_KUBELET = "fetch", "upgrade", "upgrade-kubelet"
POWER_OFF, POWER_ON = "powerOff", "powerOn"

ENTRY_POINTS = "offramp.providers"
BUILT_IN = {
    "command": "offramp.providers.command.config:CommandConfig",
    "manual": "offramp.providers.manual.provider:ManualConfig",
    "cluster-api": "offramp.providers.cluster_api.config:ClusterApiConfig",
    "ssh": "offramp.providers.ssh.config:SshConfig",
    "pod": "offramp.providers.pod.config:PodConfig",
}
"""These are not entry points, so that no package can take their names."""
OTHER_NAMES = {"ssh-kubeadm": "ssh"}


class ProviderConfig(UserInput):
    """The base of each type's model. A plan asks this what the provider can do."""

    is_manual: ClassVar[bool] = False
    runs_host_steps: ClassVar[bool] = False
    """If true, an upgrade is the distribution's own steps. Otherwise it is one call."""

    type: str = Field(
        "command", description="The kind of provider, which decides which other keys it takes."
    )
    timeout: Duration = Field(
        timedelta(minutes=15),
        description="How long one call of create, destroy or status may take.",
    )

    @model_validator(mode="after")
    def _has_timeout(self) -> Self:
        if not self.timeout:
            raise ValueError("timeout must be more than zero")
        return self

    @property
    def commands(self) -> dict[str, list[str]]:
        """The programs that it runs where Offramp runs, by action."""
        return {}

    def can(self, action: str) -> bool:
        return action in self.commands

    def describe(self, action: str) -> str:
        """Says in a plan how it does an action for which it has no command."""
        return "" if self.is_manual or action in self.commands else f"as type {self.type} does it"

    def build(self, context: "ProviderContext") -> "Provider":
        raise NotImplementedError


def built_in_types() -> dict[str, type[ProviderConfig]]:
    return {name: resolve_name(path) for name, path in BUILT_IN.items()}


def _model_of(given: object) -> tuple[str, type[ProviderConfig]]:
    plain = re.sub("[-_]", "", str(given).lower())
    for name in (*BUILT_IN, *OTHER_NAMES):
        if name.replace("-", "") == plain:
            return name, resolve_name(BUILT_IN[OTHER_NAMES.get(name, name)])
    name, installed = str(given), entry_points(group=ENTRY_POINTS)
    if len(found := {each.value for each in installed if each.name == name}) > 1:
        raise ValueError(f"type {name} is both {join_some(found)}; uninstall one of them")
    if not found:
        known = ", ".join([*BUILT_IN, *sorted(installed.names)])
        raise ValueError(f"no installed package has the type {name[:80]!r}; use one of {known}")
    try:
        model = installed[name].load()
    except Exception as error:  # It is another package's code.
        why = one_line(f"{type(error).__name__}: {error}")
        raise ValueError(f"type {name} cannot be loaded ({why}); reinstall its package") from None
    if not (isinstance(model, type) and issubclass(model, ProviderConfig)):
        raise ValueError(f"the entry point of type {name} does not name a ProviderConfig")
    return name, model


def _read(given: object, info: ValidationInfo) -> ProviderConfig:
    if isinstance(given, ProviderConfig):
        return given
    if not isinstance(given, dict):
        raise ValueError("should be a mapping of keys to values")
    name, model = _model_of(given.get("type", "command"))
    is_ours = name in BUILT_IN or name in OTHER_NAMES
    own = {k: v for k, v in given.items() if not is_ours or _belongs(name, model, k, v)}
    return model.model_validate(own | {"type": name}, context=info.context)


def _belongs(name: str, model: type[ProviderConfig], key: str, value: object) -> bool:
    """Release 0.1 stored every type's keys, each with its default, so those are left out."""
    if (field := to_snake(str(key))) in model.model_fields:
        return True
    for other, theirs in built_in_types().items():
        if field in theirs.model_fields:
            if value == theirs.model_construct().as_json()[to_camel(field)]:
                return False
            what = "runs no commands" if other == "command" else "takes no such key"
            raise ValueError(f"a {name} provider {what}; for {key}, use type: {other}")
    return True


class _OneOfTheTypes:
    def __get_pydantic_json_schema__(self, _: object, handler: GetJsonSchemaHandler) -> Json:
        options = []
        for name, model in built_in_types().items():
            model.model_rebuild()
            others = [other for other, same in OTHER_NAMES.items() if same == name]
            schema = handler.resolve_ref_schema(handler(model.__pydantic_core_schema__))
            schema["properties"]["type"] |= {"enum": [name, *others]}
            options.append(schema | ({} if name == "command" else {"required": ["type"]}))
        another = {"type": "string", "not": {"enum": [*BUILT_IN, *OTHER_NAMES]}}
        return {"anyOf": [*options, {"properties": {"type": another}, "required": ["type"]}]}


AnyProviderConfig = Annotated[
    SerializeAsAny[ProviderConfig], BeforeValidator(_read), _OneOfTheTypes()
]
