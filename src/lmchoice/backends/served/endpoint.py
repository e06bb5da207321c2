"""Where requests go, and whether the user's key goes with them."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from lmchoice.backends.access import LoadOptions
from lmchoice.errors import InputError, keyword

_OPENAIS_OWN = re.compile(r"^sk-(?:proj|svcacct|admin)-|T3BlbkFJ")  # the last is "OpenAI" in base64
_HARMLESS_HEADERS = {
    "host",
    "accept",
    "accept-encoding",
    "connection",
    "user-agent",
    "anthropic-version",
    "x-stainless-raw-response",
}


@dataclass(frozen=True)
class ProviderDefaults:
    """A service's usual address, and the environment variables that it reads."""

    url: str
    url_variable: str
    key_variable: str
    port: int | None = None  # of an address that has neither a scheme nor a port
    vendor_keys: Mapping[str, str] = field(default_factory=dict)  # variables, by their own host


@dataclass(frozen=True)
class Endpoint:
    url: str
    trusted: bool  # the user chose it for the service's key: by a flag, the environment or its name
    key_variable: str
    key: str = field(repr=False)

    @classmethod
    def resolve(cls, defaults: ProviderDefaults, access: LoadOptions) -> "Endpoint":
        given = access.base_url or os.environ.get(defaults.url_variable) or defaults.url
        url = own = check_url(given, defaults.port)
        if access.file_url and not access.base_url:
            url = check_url(access.file_url, defaults.port)
        trusted = urlsplit(url)[:2] == urlsplit(own)[:2]
        variable = defaults.vendor_keys.get(urlsplit(url).netloc, "")
        if url.startswith("https://") and os.environ.get(variable, "").strip():
            key, trusted = os.environ[variable].strip(), False  # it gets no other credential
        else:
            key = os.environ.get(defaults.key_variable, "").strip() if trusted else ""
            if variable and _OPENAIS_OWN.search(key):
                raise InputError(
                    f"set {variable}: {defaults.key_variable} holds a key of OpenAI's, which is "
                    "not sent to another vendor"
                )
            variable = defaults.key_variable
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{variable} holds characters that no key has")
        return cls(url, trusted, variable, key)

    def http_options(self, timeout: float) -> dict[str, Any]:
        """For any SDK's HTTP client. A redirect could carry a key to another host."""
        return {
            "timeout": timeout,
            "follow_redirects": False,
            "event_hooks": {"request": [self._guard]},
        }

    def _guard(self, request: Any) -> None:
        """SDKs add credentials and custom headers from the environment by themselves."""
        for name in list(request.headers) if not self.trusted else ():
            if name not in _HARMLESS_HEADERS and not name.startswith("content-"):
                del request.headers[name]
        if self.key and not self.trusted:
            request.headers["authorization"] = f"Bearer {self.key}"

    def scrub(self, text: str) -> str:
        """Servers quote keys, whole or masked, in their errors."""
        text = text.replace(self.key, "[key]") if len(self.key) >= 4 else text
        return re.sub(r"\bsk-[\w*.-]+", "[key]", text)

    @property
    def key_advice(self) -> str:
        if self.trusted or self.key:
            return f"check {self.key_variable}"
        return (
            f"{self.key_variable} is not sent to a host that only a study file names; "
            f"to send it, give the same address with {keyword('base_url')}"
        )


def check_url(url: str, port: int | None = None) -> str:
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if usable and (parts.username or parts.password or parts.query or parts.fragment):
        raise InputError(
            "a base URL is recorded with results, so it may hold no password or query: "
            "put the key in the environment"
        )
    if not usable:
        raise InputError("a base URL must look like http://localhost:8000/v1")
    if port and "://" not in url and parts.port is None:
        parts = parts._replace(netloc=f"{parts.netloc.rstrip(':')}:{port}")
    return parts.geturl().rstrip("/")
