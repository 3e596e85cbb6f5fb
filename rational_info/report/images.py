"""Images as small data URIs. Each is drawn anew from its pixels, so nothing else in a file reaches a page."""

import warnings
from base64 import b64encode
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from rational_info.detection.inputs import as_array

# Pillow reads more, but some of those start other programs, and some accept files that are not images.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")
_CHANNELS = (1, 3, 4)
_LARGEST_LOSSLESS = 96


class Thumbnail(NamedTuple):
    uri: str
    tiny: bool  # its pixels are worth showing as squares


class UnreadableImage(Exception):
    """Its message is fit to show in the image's place."""


def is_image(value: Any) -> bool:
    if isinstance(value, Image.Image | Path | bytes):
        return True
    shape = tuple(getattr(value, "shape", ()))
    has_channels = len(shape) == 3 and (shape[0] in _CHANNELS or shape[2] in _CHANNELS)
    return (len(shape) == 2 or has_channels) and min(shape) > 0


def thumbnail(value: Any, size: int) -> Thumbnail:
    """A file, its bytes, a PIL image or an array, shrunk to at most `size` pixels a side."""
    image = _opened(value, size) if isinstance(value, Path | bytes) else value
    if not isinstance(image, Image.Image) or image.mode.startswith(("I", "F")):
        image = _from_array(as_array(image))
    image = image.convert("RGBA")
    image.thumbnail((size, size))
    canvas = Image.new("RGB", image.size, "white")
    canvas.paste(image, mask=image)
    tiny, buffer = max(canvas.size) <= _LARGEST_LOSSLESS, BytesIO()
    kind = "png" if tiny else "jpeg"
    canvas.save(buffer, kind, quality=85)
    return Thumbnail(data_uri(f"image/{kind}", buffer.getvalue()), tiny)


def data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"


def _opened(source: Path | bytes, size: int) -> Image.Image:
    name = source.name if isinstance(source, Path) else "the image"
    try:
        if isinstance(source, Path) and not source.is_file():  # reading a pipe or a device might never end
            raise UnreadableImage(f"Cannot find {name}")
        with warnings.catch_warnings():
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            with Image.open(BytesIO(source) if isinstance(source, bytes) else source, formats=_FORMATS) as image:
                image.draft(None, (size, size))
                return ImageOps.exif_transpose(image)
    except (Image.DecompressionBombWarning, Image.DecompressionBombError) as error:
        raise UnreadableImage(f"Too many pixels in {name}") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise UnreadableImage(f"Cannot read {name} as an image") from error


def _from_array(pixels: np.ndarray) -> Image.Image:
    """Values outside 0..1, as after normalization, are stretched to fill it."""
    if pixels.dtype.kind not in "biuf":
        raise UnreadableImage(f"An array of {pixels.dtype} is not an image")
    if pixels.ndim == 3 and pixels.shape[0] in _CHANNELS:
        pixels = np.moveaxis(pixels, 0, 2)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
        low, high = (0, 1) if pixels.min() >= 0 and pixels.max() <= 1 else (pixels.min(), pixels.max())
        pixels = np.rint(255 * (pixels - low) / (high - low or 1)).astype(np.uint8)
    return Image.fromarray(pixels)
