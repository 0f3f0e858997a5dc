"""Takes the condition off every Node, since it outlives the agents."""

import time
from collections.abc import Iterator
from http import HTTPStatus
from urllib.parse import quote, urlencode

from hostcheck.kubernetes import condition
from hostcheck.kubernetes.api import Api, ApiError

_PAGE = 100
_SECONDS_PER_WRITE = 0.05


def remove_conditions(api: Api) -> int:
    """Remove hostcheck's condition from every Node, and return how many had it. Raises ApiError."""
    # Listed first, since the server forgets a listing that takes minutes.
    names = list(_nodes_with_condition(api))
    for name in names:
        due = time.monotonic() + _SECONDS_PER_WRITE
        try:
            api.request("PATCH", condition.status_path(quote(name, safe="")), condition.removing_patch())
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
        time.sleep(max(due - time.monotonic(), 0))
    return len(names)


def _nodes_with_condition(api: Api) -> Iterator[str]:
    position = ""
    while True:
        page = api.request("GET", f"/api/v1/nodes?{urlencode({'limit': _PAGE, 'continue': position})}")
        yield from (node["metadata"]["name"] for node in page["items"] if condition.fields_on(node))
        if not (position := page["metadata"].get("continue")):
            return
