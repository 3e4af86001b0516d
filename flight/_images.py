"""Thumbnails of screenshots."""

import io
import threading

from tracewake.flight._errors import FlightError, TooLargeError
from tracewake.records._support.optional_deps import needing

MAX_PIXELS = 40_000_000
_THUMBNAIL_SIZE = (480, 480)
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
_decoding = threading.Lock()
"""A small file can decode to a huge image, so only one image is decoded at a time."""


def thumbnail(screenshot: bytes) -> bytes:
    """Return a small JPEG of the screenshot, without the original's metadata."""
    with needing("serve", "making a thumbnail", otherwise="Hashes alone do not.", error=FlightError):
        from PIL import Image

    too_large = TooLargeError(f"the screenshot is past the limit of {MAX_PIXELS:,} pixels")
    try:
        with Image.open(io.BytesIO(screenshot), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            image.verify()  # Detects a truncated PNG before memory is allocated for its pixels.
        with _decoding, Image.open(io.BytesIO(screenshot), formats=_FORMATS) as image:
            image.thumbnail(_THUMBNAIL_SIZE)
            small = image.convert("RGB")
    except Image.DecompressionBombError as error:
        raise too_large from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise FlightError("the screenshot is not a whole PNG, JPEG, WebP or GIF image") from error
    small.info.clear()
    small.save(stored := io.BytesIO(), "JPEG", quality=70)
    return stored.getvalue()
