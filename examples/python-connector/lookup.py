"""An HTTP GET through wasi:http, which is a component's only way to a network."""

from urllib.parse import urlsplit

from componentize_py_types import Err, Ok
from wit_world.imports import outgoing_handler, streams
from wit_world.imports import wasi_http_types as http


class RequestError(Exception):
    """There was no complete reply."""


class DeniedError(RequestError):
    """The host's policy does not grant the address."""


def get(url: str) -> tuple[int, bytes]:
    """Returns the status and the body."""
    parts = urlsplit(url)
    request = http.OutgoingRequest(http.Fields())
    try:
        request.set_scheme(http.Scheme_Https() if parts.scheme == "https" else http.Scheme_Http())
        request.set_authority(parts.netloc)
        request.set_path_with_query(parts.path + (f"?{parts.query}" if parts.query else ""))
        with outgoing_handler.handle(request, None) as pending, _await_response(pending) as response:
            return response.status(), _read(response)
    except Err as error:
        if isinstance(error.value, http.ErrorCode_HttpRequestDenied | http.ErrorCode_DestinationIpProhibited):
            raise DeniedError(f"the policy's component_http does not grant {parts.netloc}") from None
        raise RequestError(f"{parts.netloc} did not answer: {error.value}") from None


def _await_response(pending: http.FutureIncomingResponse) -> http.IncomingResponse:
    with pending.subscribe() as ready:
        ready.block()
    match pending.get():
        case Ok(Ok(response)):
            return response
        case Ok(Err(code)):
            raise Err(code)
        case _:
            raise RequestError("the response was already taken")


def _read(response: http.IncomingResponse) -> bytes:
    content = bytearray()
    with response.consume() as body, body.stream() as stream:
        try:
            while True:
                content += stream.blocking_read(1 << 16)
        except Err as end:
            if not isinstance(end.value, streams.StreamError_Closed):
                raise
    return bytes(content)
