"""Token counts of images, audio and files. Nothing is fetched: what cannot be measured is counted high."""

import io
from binascii import a2b_base64
from math import ceil, floor, sqrt
from typing import Any

from service.conversation.frozen import frozen
from service.tokens.fields import as_dict, as_text

Size = tuple[int, int]

_HEADER_CHARACTERS = 4096
# A file's size says little about its pages, so the guess is bounded: too high a one would refuse a good request.
_FILE_TOKENS, _MAX_FILE_TOKENS = 4_000, 64_000
_BYTES_PER_FILE_TOKEN = 32
# Ten tokens a second, at the lowest rates in common use: 8 kHz 8-bit samples, and 32 kbit/s.
_BYTES_PER_WAV_TOKEN = 800
_BYTES_PER_COMPRESSED_TOKEN = 400


@frozen
class Tiles:
    """A base price, and a price for each 512-pixel tile once the image is within 2,048 by 768."""

    base: int
    tile: int

    def tokens(self, size: Size | None, detail: Any) -> int:
        if detail == "low":
            return self.base
        short, long = sorted(size or (768, 2048))
        shrink = min(1, 2048 / long, 768 / short)
        return self.base + self.tile * ceil(max(1, round(short * shrink)) / 512) * ceil(round(long * shrink) / 512)


@frozen
class Patches:
    """A price for each small square, once the image is shrunk to at most `limit` of them."""

    price: float
    limit: int = 1536
    side: int = 32
    original_limit: int = 0
    """The limit of a model that can take an image at its original size, which it may unless told otherwise."""

    def tokens(self, size: Size | None, detail: Any) -> int:
        limit = self.limit if detail in ("low", "high") else max(self.limit, self.original_limit)
        return 1 + ceil(self.price * (min(limit, self._patches(size, limit)) if size else limit))

    def _patches(self, size: Size, limit: int) -> int:
        across, down = size[0] / self.side, size[1] / self.side
        if ceil(across) * ceil(down) > limit:
            shrink = sqrt(limit / (across * down))
            shrink = min(max(1, floor(side * shrink)) / side for side in (across, down))
            across, down = round(across * shrink, 6), round(down * shrink, 6)
        return max(1, ceil(across)) * max(1, ceil(down))


ImageRule = Tiles | Patches

MOVED_MEDIA_TOKENS = 12
"""The frame of the user message in which Chat Completions gets a tool result's images."""

OPEN_MODEL_IMAGES = Patches(price=1, limit=2560, side=28)
"""For models whose rule is unknown: Qwen's patches, which also cover Claude's 750 pixels a token to within 5%."""


def media_tokens(part: dict[str, Any], images: ImageRule) -> int:
    body = part.get(part["type"])
    fields = as_dict(body)
    if part["type"] == "image_url":
        return images.tokens(_image_size(as_text(fields.get("url", body))), fields.get("detail"))
    size = len(as_text(fields.get("data") or fields.get("file_data"))) * 3 // 4
    if part["type"] == "file":
        return min(_MAX_FILE_TOKENS, max(_FILE_TOKENS, size // _BYTES_PER_FILE_TOKEN))
    return 16 + size // (_BYTES_PER_WAV_TOKEN if fields.get("format") == "wav" else _BYTES_PER_COMPRESSED_TOKEN)


def _image_size(url: str) -> Size | None:
    if not url.startswith("data:"):
        return None
    from PIL import Image

    start = url.find(",") + 1
    # The size is nearly always in the first bytes, but metadata can push it back and WebP is read whole.
    for end in (start + _HEADER_CHARACTERS, len(url)):
        try:
            with Image.open(io.BytesIO(a2b_base64(url[start:end])), formats=("PNG", "JPEG", "GIF", "WEBP")) as image:
                return image.size
        except (OSError, ValueError, Image.DecompressionBombError):
            continue
    return None
