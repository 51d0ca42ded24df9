"""Ask a busy Hub again, a few times and for a bounded while."""

import sys
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

from huggingface_hub import get_session
from huggingface_hub.utils import parse_ratelimit_headers

T = TypeVar("T")

PAUSES = (1, 2, 4, 8)  # seconds before each further try, unless the Hub asks for more
LONGEST_PAUSE = 60


class BusyError(Exception):
    """The Hub answered, with a 429 or a 5xx."""

    def __init__(self, response: Any):
        self.status: int = response.status_code
        self.seconds = _seconds_asked(response.headers)
        super().__init__(f"{self.status} {response.reason_phrase}".strip())


def patiently(request: Callable[[], T]) -> T:
    """The request's result. BusyError after the last try, or if asked for too long a pause."""
    for pause in PAUSES:
        try:
            return _once(request)
        except BusyError as busy:
            if busy.seconds > LONGEST_PAUSE:
                raise
            seconds = max(pause, busy.seconds)
            print(f"The Hub answered {busy}. Trying again in {seconds:.0f} s.", file=sys.stderr)
            time.sleep(seconds)
    return _once(request)


def _once(request: Callable[[], T]) -> T:
    # huggingface_hub repeats some requests and not others, and sleeps for however long it is
    # told to. An exception that it does not know ends its own tries.
    hooks = get_session().event_hooks["response"]
    hooks.append(_raise_if_busy)
    try:
        return request()
    finally:
        hooks.remove(_raise_if_busy)


def _raise_if_busy(response: Any) -> None:
    if response.status_code == 429 or response.status_code >= 500:
        raise BusyError(response)


def _seconds_asked(headers: Any) -> float:
    """The pause asked for: by Retry-After, in seconds or as a date, or else by RateLimit."""
    written = headers.get("Retry-After", "").strip()
    if written.isdecimal():
        return float(written)
    try:
        return parsedate_to_datetime(written).timestamp() - time.time()
    except ValueError:
        limit = parse_ratelimit_headers(headers)
        return limit.reset_in_seconds if limit and limit.remaining == 0 else 0
