"""The flags that every command shares."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class GlobalOptions:
    config: Path | None
    kubeconfig: Path | None
    context: str | None
    json: bool = False

    @property
    def connection_flags(self) -> tuple[Path | None, Path | None, str | None]:
        return self.config, self.kubeconfig, self.context

    def flags(self) -> list[str]:
        """To repeat in a command that we suggest."""
        given = zip(("config", "kubeconfig", "context"), self.connection_flags, strict=True)
        return [f"--{name}={value}" for name, value in given if value]
