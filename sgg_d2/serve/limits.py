"""Defines what one request may cost a server, and the refusal of one that it does not take."""

from dataclasses import dataclass

from sgg_d2.errors import MAX_PIXELS, InputError
from sgg_d2.utils import checks


@dataclass(frozen=True)
class Limits:
    """Bounds a server's memory, which is a body for each waiting request and one decoded image.

    Attributes:
        max_megabytes: of a request's body, in millions of bytes.
        max_megapixels: of an image, in millions of pixels.
        max_waiting: how many requests may upload or wait, beside the one that the model works on.
        upload_seconds: the time within which a whole body must arrive.
    """

    max_megabytes: float = 32
    max_megapixels: float = 64
    max_waiting: int = 16
    upload_seconds: float = 30

    def __post_init__(self) -> None:
        checks.as_integer(self.max_waiting, "the number of waiting requests", minimum=0)
        for unit, limit in (
            ("megabytes", self.max_megabytes),
            ("megapixels", self.max_megapixels),
            ("seconds", self.upload_seconds),
        ):
            if checks.as_number(limit, f"the limit in {unit}") <= 0:
                raise InputError(f"the limit in {unit} must be above 0, not {limit:g}")
        if self.max_pixels > MAX_PIXELS:
            raise InputError(f"the limit in megapixels must be at most {MAX_PIXELS / 1e6:g}")

    @property
    def max_bytes(self) -> int:
        return round(self.max_megabytes * 1e6)

    @property
    def max_pixels(self) -> int:
        return round(self.max_megapixels * 1e6)


class Refusal(Exception):
    """Ends a request with an HTTP status, and with a message for the client."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
