"""Reading NodeRequests, and writing their status."""

from offramp.kube import parse
from offramp.kube.api import Kube
from offramp.kube.errors import ApiError
from offramp.kube.nodes import set_finalizer
from offramp.kube.resources import NODE_REQUESTS
from offramp.kube.watch import Scope
from offramp.model.base import Json
from offramp.model.node_request import RequestObject, RequestSpec, RequestStatus

REQUEST_FINALIZER = "offramp.dev/request"


def _parse(raw: Json) -> RequestObject:
    meta = raw["metadata"]
    return RequestObject(
        name=meta["name"],
        uid=meta["uid"],
        revision=meta["resourceVersion"],
        generation=meta.get("generation", 0),
        created=parse.timestamp(meta.get("creationTimestamp")),
        spec=RequestSpec.model_construct(**raw["spec"]),  # The CRD's schema has checked it.
        deleting="deletionTimestamp" in meta,
        held=REQUEST_FINALIZER in meta.get("finalizers", ()),
        status=RequestStatus.model_validate(raw.get("status", {})),
    )


ALL_REQUESTS = Scope(NODE_REQUESTS, _parse)


async def write_request_status(
    kube: Kube, request: RequestObject, status: RequestStatus
) -> RequestObject | None:
    """Returns None if the object has changed since it was read, so only one replica acts."""
    if status == request.status:
        return request
    patch = {"metadata": {"resourceVersion": request.revision}, "status": status.as_json()}
    try:
        return _parse(await kube.patch(NODE_REQUESTS, request.name, patch, subresource="status"))
    except ApiError as error:
        if error.status != 409 and not error.absent:
            raise
        return None


async def hold_request(kube: Kube, request: RequestObject, held: bool) -> None:
    await set_finalizer(kube, request.name, request.uid, held, NODE_REQUESTS, REQUEST_FINALIZER)
