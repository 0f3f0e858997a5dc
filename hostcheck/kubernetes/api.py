"""The few requests that hostcheck makes of the API server. A client library would double the agent's memory."""

import contextlib
import http.client
import json
import os
import ssl
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, NamedTuple

from hostcheck import __version__
from hostcheck.collectors.errors import InputError

ACCOUNT_FOLDER = "/var/run/secrets/kubernetes.io/serviceaccount"
_MAX_ANSWER_BYTES = 64 << 20
# A plain merge patch would replace every condition of a Node, Ready included.
_CONTENT_TYPES = {"PATCH": "application/strategic-merge-patch+json"}

Json = dict[str, Any]


class ApiError(Exception):
    """A request failed. `status` is its HTTP status, or None if no answer came."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def may_pass(self) -> bool:
        """True if the error may be temporary, so that the same request is worth making again."""
        return self.status in (None, HTTPStatus.UNAUTHORIZED, HTTPStatus.TOO_MANY_REQUESTS) or (self.status or 0) >= 500


class Api(NamedTuple):
    host: str
    port: int
    account_folder: str
    timeout: float = 10.0

    def request(self, method: str, path: str, body: Json | None = None) -> Json:
        """Send a request and return the JSON answer. Raises ApiError."""
        try:
            status, data = self._exchange(method, path, body)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise ApiError(getattr(error, "strerror", None) or str(error) or type(error).__name__) from None
        try:
            answer = json.loads(data)
        except (ValueError, RecursionError):
            answer = None
        if not 200 <= status < 300:
            said = answer.get("message") if isinstance(answer, dict) else None
            raise ApiError(f"status {status}: {str(said or 'no reason given')[:500]}", status)
        if not isinstance(answer, dict):
            raise ApiError("its answer is not a JSON object")
        return answer

    def _exchange(self, method: str, path: str, body: Json | None) -> tuple[int, bytes]:
        # kubelet replaces both files while the pod runs.
        trust = ssl.create_default_context(cafile=f"{self.account_folder}/ca.crt")
        with open(f"{self.account_folder}/token", encoding="ascii") as stream:
            token = "".join(stream.read().split())
        headers = {
            "Authorization": f"Bearer {token}",
            "Accept": "application/json",
            "Content-Type": _CONTENT_TYPES.get(method, "application/json"),
            "User-Agent": f"hostcheck/{__version__}",
        }
        connection = http.client.HTTPSConnection(self.host, self.port, timeout=self.timeout, context=trust)
        with contextlib.closing(connection):
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, response.read(_MAX_ANSWER_BYTES)


def api_of_own_pod(variables: Mapping[str, str] = os.environ) -> Api:
    host, port = variables.get("KUBERNETES_SERVICE_HOST"), variables.get("KUBERNETES_SERVICE_PORT", "")
    if not host or not port.isdecimal():
        raise InputError("this works only in a pod: KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are not set")
    if not os.access(f"{ACCOUNT_FOLDER}/token", os.R_OK):
        raise InputError(f"cannot read {ACCOUNT_FOLDER}/token: the pod needs its service account's token")
    return Api(host, int(port), ACCOUNT_FOLDER)
