"""Reading a fleet's file, and the offramp.yaml of each of its clusters."""

import glob
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from offramp.files.documents import Document, read_documents
from offramp.files.settings import Settings, load_settings
from offramp.model.errors import BadInput
from offramp.model.fleet import MAX_CLUSTERS, FleetFile, Stage
from offramp.model.wording import one_line


@dataclass(frozen=True)
class FleetMember:
    stage: Stage
    label: str
    """Its file, as the fleet's file leads to it from here."""
    settings: Settings
    named_at: Document


def load_fleet(file: Path) -> tuple[list[Stage], list[FleetMember]]:
    if len(documents := read_documents(file)) != 1:
        raise BadInput(f"{file} should hold one document", "It needs the key stages.")
    stages, members = documents[0].read_as(FleetFile).stages, dict[Path, FleetMember]()
    if not stages:
        raise documents[0].fault("has no stage", "stages")
    for number, stage in enumerate(stages):
        place = documents[0].part("stages", number)
        if any(each.name == stage.name for each in stages[:number]):
            raise place.fault(f"two stages are named {stage.name}; rename one", "name")
        if not stage.clusters:
            raise place.fault(f"stage {stage.name} has no cluster", "clusters")
        for index, pattern in enumerate(stage.clusters):
            entry = place.part("clusters", index)
            for path in _files(file, pattern, entry):
                if (other := members.get(path.resolve())) and other.stage is not stage:
                    raise entry.fault(f"{path} is in stage {other.stage.name} too; keep one")
                if len(members) >= MAX_CLUSTERS and not other:
                    raise entry.fault(f"a fleet has up to {MAX_CLUSTERS} clusters; divide this one")
                settings = load_settings(path, uses_variables=False)
                members[path.resolve()] = FleetMember(stage, str(path), settings, entry)
    require_distinct([(each, each.settings.config.cluster) for each in members.values()], "name")
    require_distinct([(each, each.settings.config.cluster_uid) for each in members.values()], "UID")
    return stages, list(members.values())


def _files(fleet: Path, pattern: str, entry: Document) -> list[Path]:
    if (named := fleet.parent / os.path.expanduser(pattern)).is_file():
        return [named]
    if not any(sign in pattern for sign in "*?["):
        raise entry.fault(f"there is no file {named}")
    found = (
        fleet.parent / each
        for each in glob.glob(os.path.expanduser(pattern), root_dir=fleet.parent)
    )
    if not (paths := sorted(p for p in found if p.is_file() and not p.samefile(fleet))):
        raise entry.fault(f"no file matches {one_line(pattern, 80)}")
    return paths


def require_distinct(values: Iterable[tuple[FleetMember, str | None]], what: str) -> None:
    seen: dict[str, FleetMember] = {}
    for member, value in values:
        if value and (first := seen.setdefault(value, member)) is not member:
            same = f"{first.label} and {member.label} have the same cluster {what}, {value}"
            raise member.named_at.fault(f"{same}; give each its own cluster, kubeconfig or context")
