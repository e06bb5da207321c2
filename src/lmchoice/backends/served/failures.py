"""What a server said when a request failed, and whether another try can help."""

import json
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime

from lmchoice.backends.served.dispatch import TransientError
from lmchoice.backends.served.endpoint import Endpoint
from lmchoice.errors import ServiceError

_NO_MONEY = re.compile(
    r"insufficient_quota|exceeded your current quota|credit balance|billing_|spend(ing)? limit",
    re.I,
)
# Gemini words every limit as a spent quota. Only its details tell a minute's from a day's.
_FOR_A_MINUTE = re.compile(r"PerMinute|retryDelay")
_FOR_LONGER = re.compile(r"PerDay|limit: 0\b")
_RETRY_DELAY = re.compile(r"retryDelay\W+([0-9.]+)s")


class RefusedError(ServiceError):
    """The server understood the request and will not serve it."""


class ReportedError(Exception):
    """A failure in the body of a successful response, as OpenRouter passes on a provider's."""

    def __init__(self, body: object) -> None:
        super().__init__("the answer holds an error")
        code = body.get("code") if isinstance(body, Mapping) else None
        self.body, self.status_code = body, code if isinstance(code, int) else 502


def described(error: Exception, endpoint: Endpoint) -> str:
    """On one line, with no key. An SDK's own text has the message only if the body is OpenAI's."""
    text = str(error)
    if (message := _message_in(getattr(error, "body", None))) not in text:
        text += f" - {message}"
    return endpoint.scrub(" ".join(text.split()))[:400]


def _message_in(body: object) -> str:
    """Gemini's body is a list of errors. Mistral and TypeSafe list what is wrong as `detail`."""
    if isinstance(body, list):
        return "; ".join(map(_message_in, body))
    if not isinstance(body, Mapping):
        return "" if body is None else str(body)
    if "msg" in body:
        return f"{'.'.join(map(str, body.get('loc', ())))}: {body['msg']}"
    inner = next((body[name] for name in ("error", "message", "detail") if body.get(name)), None)
    return json.dumps(body) if inner is None else _message_in(inner)


def classify(error: Exception, name: str, endpoint: Endpoint) -> Exception:
    """What to raise in place of an SDK's `error`, which may quote the key."""
    status, said = getattr(error, "status_code", None), described(error, endpoint)
    where, whole = f"{name} at {endpoint.url}", f"{said} {getattr(error, 'body', '')}"
    if not isinstance(status, int) or status < 300:  # no answer, or one that cannot be read
        return TransientError(f"{where} gave no usable answer: {type(error).__name__}: {said}")
    if status == 401:
        return ServiceError(f"{where} refused the key; {endpoint.key_advice}")
    passes = status == 429 and _FOR_A_MINUTE.search(whole) and not _FOR_LONGER.search(whole)
    if status == 402 or (_NO_MONEY.search(whole) and not passes):
        return ServiceError(f"{where} says that the quota or credit is used up: {said}")
    if status in (408, 409, 429) or (status >= 500 and status != 501):
        headers = getattr(getattr(error, "response", None), "headers", {})
        delay = _RETRY_DELAY.search(whole)
        wait = _seconds(headers.get("retry-after") or (delay[1] if delay else "0"))
        limited = status in (429, 529)
        return TransientError(
            f"{where} answered {status}: {said}", rate_limited=limited, retry_after=wait
        )
    return RefusedError(f"{where} refused the request ({status}): {said}")


def _seconds(retry_after: str) -> float:
    try:
        if re.fullmatch(r"[0-9.]+", retry_after):
            return float(retry_after)
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    except ValueError:
        return 0.0
