"""Requests to the HTTP ports of nodes and workers."""

import base64
import json
import ssl
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from harness.api import Json


def fetch(
    url: str, *, ca: str | None = None, login: dict[str, str] | None = None, put: Json | None = None
) -> tuple[int, str]:
    """`ca` is PEM text, and `login` has a `username` and a `password`."""
    request = Request(url)
    if put is not None:
        headers = {"Content-Type": "application/json"}
        request = Request(url, json.dumps(put).encode(), headers, method="PUT")
    if login:
        pair = f"{login['username']}:{login['password']}".encode()
        request.add_header("Authorization", f"Basic {base64.b64encode(pair).decode()}")
    context = ssl.create_default_context(cadata=ca) if ca else None
    try:
        with urlopen(request, timeout=30, context=context) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()
    except OSError as error:
        raise AssertionError(f"cannot fetch {url}") from error
