"""How the histories of releases 0.1 and 0.2 are read. Nothing is written in these forms.

Records in the cluster are not concerned, since people's scripts may read their keys.
"""

from typing import Any

from pydantic import AliasChoices
from pydantic.alias_generators import to_camel

OLD_KEYS = {
    "claim": "record",
    "drain_timeout_start": "drainClock",
    "events": "news",
    "hold_confirmed": "resumed",
    "known_blockers": "known",
    "log": "journal",
    "params": "ask",
    "pending_hooks": "hooks",
    "progressing": "goingOn",
    "recreated_at": "cameBack",
    "rejected_because": "turnedDown",
    "report_delay": "patience",
    "reversible_again": "withdrawn",
    "settings": "setup",
    "started_hooks": "ran",
    "timed_out": "last",
    "timeout_start": "clock",
    "wants_settings": "first",
}
"""The key that each of these fields had, in whichever model."""


def keys_to_read(field: str) -> str | AliasChoices:
    return AliasChoices(to_camel(field), OLD_KEYS[field]) if field in OLD_KEYS else to_camel(field)


def what_wording_meant(blocker: dict[str, Any]) -> dict[str, str]:
    """Those releases decided by a blocker's message, and their runs must replay as they went.

    Only a blocker that was stored has the key `since` and lacks `needs`.
    """
    message = str(blocker.get("message")) if "since" in blocker else ""
    if blocker.get("kind") == "child" and "needs an approval" in message:
        return {"childKind": "approval"}
    if message.endswith("is still running"):
        return {"needs": "time"}
    return {"needs": "attention"} if message and blocker.get("kind") == "join" else {}
