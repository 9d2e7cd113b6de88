"""The timeouts of a removal, and where each one was set."""

from datetime import timedelta
from typing import TypedDict

from pydantic import Field, computed_field

from offramp.model.base import LenientEnum, Model, UserInput
from offramp.model.duration import Duration, format_limit


class OnDrainTimeout(LenientEnum):
    FORCE = "Force"
    HOLD = "Hold"


class Limits(UserInput):
    """The limits from one source. None means not set, and a zero duration means no limit."""

    drain_timeout: Duration | None = Field(
        None, description="How long the drain may take. 0 or none, the default, is no limit."
    )
    on_drain_timeout: OnDrainTimeout | None = Field(
        None, description="Force, the default, deletes the remaining pods; Hold stops evicting."
    )
    volume_detach_timeout: Duration | None = Field(
        None, description="How long to wait for volumes before going on with them attached."
    )

    def only_limits(self) -> "Limits":
        return Limits(**{name: getattr(self, name) for name in Limits.model_fields})


class GivenLimits(TypedDict, total=False):
    """Limits as a Python caller gives them."""

    drain_timeout: timedelta | str | int | None
    on_drain_timeout: str | None
    volume_detach_timeout: timedelta | str | int | None


class InheritedLimits(Model):
    """Limits that a removal takes from its owner, such as its NodeGroup."""

    source: str = ""
    limits: Limits = Limits()
    seen: dict[str, Limits] = Field(default_factory=dict)
    """The last seen limits of each of several owners, kept to detect which one was edited."""


class AppliedLimits(Model):
    drain_timeout: Duration = timedelta(0)
    on_drain_timeout: OnDrainTimeout = OnDrainTimeout.FORCE
    volume_detach_timeout: Duration = timedelta(0)
    sources: dict[str, str] = Field(default_factory=dict)
    """The source of each limit: "operator", "earlier run", "default", or the owner's name."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def forces_drain(self) -> bool:
        """`onDrainTimeout` reads Force even where there is no limit, and so nothing is forced."""
        return bool(self.drain_timeout) and self.on_drain_timeout is OnDrainTimeout.FORCE

    @computed_field  # type: ignore[prop-decorator]
    @property
    def drain_limit_seconds(self) -> float | None:
        return self.drain_timeout.total_seconds() or None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def volume_limit_seconds(self) -> float | None:
        return self.volume_detach_timeout.total_seconds() or None

    @property
    def is_set(self) -> bool:
        is_given = any(source != "default" for source in self.sources.values())
        return is_given or bool(self.drain_timeout or self.volume_detach_timeout)

    @property
    def key(self) -> str:
        """This changes when a limit does, and not when only its source does."""
        return f"{self.drain_timeout} {self.on_drain_timeout} {self.volume_detach_timeout}"

    def given_by(self, source: str) -> Limits:
        keys = {name: field.alias or name for name, field in Limits.model_fields.items()}
        names = [name for name, key in keys.items() if self.sources.get(key) == source]
        return Limits(**{name: getattr(self, name) for name in names})

    def describe(self) -> str:
        def source(key: str) -> str:
            return self.sources.get(key, "default")

        drain = f"drain {format_limit(self.drain_timeout)} ({source('drainTimeout')})"
        if self.drain_timeout:
            drain += f", then {self.on_drain_timeout} ({source('onDrainTimeout')})"
        volumes = f"{format_limit(self.volume_detach_timeout)} ({source('volumeDetachTimeout')})"
        return f"{drain}; volumes {volumes}"
