"""What an upgrade's plan makes of the cluster and its hosts. What is not known is said so."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta

from offramp.model.plan import Finding, Plan
from offramp.model.upgrade import DeprecatedApi, HostFacts, UpgradeCheck
from offramp.model.version import Version
from offramp.model.wording import join_some
from offramp.rules.etcd.versions import doubt_about_etcd, why_etcd_cannot_follow
from offramp.rules.topology import Topology

_MAX_CLOCK_ERROR = timedelta(minutes=1)


@dataclass(frozen=True)
class UpgradeChecks:
    plan: Plan
    target: Version
    ignored: Collection[UpgradeCheck]

    def removed_apis(self, used: Iterable[DeprecatedApi] | None) -> None:
        if used is None:
            return self.unknown(
                UpgradeCheck.REMOVED_APIS,
                "whether clients use APIs that it removes: these credentials may not read /metrics",
            )
        removed = [
            api.name
            for api in used
            if (release := Version.read(f"{api.removed_in}.0")) and release <= self.target
        ]
        if removed:
            self.fail(
                UpgradeCheck.REMOVED_APIS,
                f"clients have used APIs that {self.target} no longer serves: "
                f"{join_some(removed, 6)}. The audit annotation k8s.io/deprecated shows who",
            )
        return None

    def etcd(self, topology: Topology) -> None:
        if why := why_etcd_cannot_follow(topology, self.target):
            self.fail(UpgradeCheck.ETCD_VERSION, why)
        elif doubt := doubt_about_etcd(topology, self.target):
            self.unknown(UpgradeCheck.ETCD_VERSION, doubt)

    def no_place_for_a_snapshot(self) -> None:
        why = "the service has no disk that outlasts it, and etcd runs in no pod"
        self.fail(UpgradeCheck.SNAPSHOT, f"no snapshot can be kept: {why}. Take one yourself")

    def hosts(self, found: Mapping[str, HostFacts | None]) -> None:
        """A host's facts are None if its provider cannot look at it without a change."""
        if blind := [name for name, facts in found.items() if facts is None]:
            what = "the packages, certificates, cgroups and hand edits"
            self.unknown(
                "hosts", f"{what} of {join_some(blind)}: only a provider that uses ssh can look"
            )
        for name, facts in found.items():
            if facts and facts.unreachable:
                self.plan.refusals.append(
                    Finding(kind="hosts", name=name, message=facts.unreachable)
                )
        reasons, clocks = defaultdict(list), []
        for name, facts in found.items():
            if facts and facts.cannot_install:
                reasons[facts.cannot_install].append(name)
            if facts and abs(facts.clock_ahead) > _MAX_CLOCK_ERROR:
                clocks.append(name)
        for why, names in reasons.items():
            cause = f"{join_some(names)} cannot install {self.target}: {why.rstrip('. ')}"
            self.fail(UpgradeCheck.PACKAGES, cause)
        if clocks:
            message = (
                f"the clock of {join_some(clocks)} is over a minute from the API server's, so "
                "certificates that are made there may not be valid yet, or those of others"
            )
            self.plan.warnings.append(Finding(kind="hosts", name="clock", message=message))

    def fail(self, check: UpgradeCheck, message: str) -> None:
        if check in self.ignored:
            self.plan.warnings.append(
                Finding(kind="ignored", name=check, message=f"ignored: {message}")
            )
        else:
            message += f". To go on anyway, pass --ignore-check {check}"
            self.plan.refusals.append(Finding(kind="check", name=check, message=message))

    def unknown(self, name: str, message: str) -> None:
        self.plan.unknown.append(Finding(kind="check", name=name, message=message))
