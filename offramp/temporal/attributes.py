"""A workflow's memo and search attributes, which can be read without a Temporal worker."""

from typing import Any

from temporalio.common import SearchAttributeKey, SearchAttributeUpdate

from offramp.model.status import Status

MEMO = "status"

_CLUSTER = SearchAttributeKey.for_keyword("OfframpCluster")
_NODE = SearchAttributeKey.for_keyword("OfframpNode")
_GROUP = SearchAttributeKey.for_keyword("OfframpGroup")
_STEP = SearchAttributeKey.for_keyword("OfframpStep")
_BLOCKED = SearchAttributeKey.for_bool("OfframpBlocked")

TYPES = {key.name: "Keyword" for key in (_CLUSTER, _NODE, _GROUP, _STEP)} | {_BLOCKED.name: "Bool"}


def attributes(status: Status) -> list[SearchAttributeUpdate[Any]]:
    keywords = {
        _CLUSTER: status.cluster,
        _NODE: status.target if status.has_one_node else None,
        _GROUP: status.group,
        _STEP: status.step,
    }
    updates: list[SearchAttributeUpdate[Any]] = [_BLOCKED.value_set(bool(status.blockers))]
    return updates + [key.value_set(value) for key, value in keywords.items() if value]
