"""An image file as the RGB picture that a viewer shows."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from exportproof.cases.folders import refuse_format
from exportproof.cases.limits import MAX_MEDIA_BYTES, MAX_PIXELS, check_file
from exportproof.errors import ExportproofError, describe

# Not all that Pillow knows: it would hand an EPS file to Ghostscript.
FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")


def read_image(path: Path) -> Image.Image:
    """The image upright, in 8-bit RGB, and on white where it is transparent."""
    check_file(path, MAX_MEDIA_BYTES)
    Image.init()
    formats = [name for name in FORMATS if name in Image.OPEN]
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path, formats=formats) as image,
        ):
            _check_extent(image, path)
            return _to_rgb(ImageOps.exif_transpose(image), path)
    except Image.DecompressionBombError as error:
        raise _too_large(path) from error
    except UnidentifiedImageError as error:
        refuse_format(path)
        raise ExportproofError(
            f"{path} is damaged, or is none of {', '.join(formats)}. Convert it to PNG or JPEG."
        ) from error
    except ExportproofError:
        raise
    except Exception as error:  # Pillow's decoders report damage under many types
        raise ExportproofError(
            f"{path} cannot be decoded ({describe(error)}). Copy or export it again."
        ) from error


def _check_extent(image: Image.Image, path: Path) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise _too_large(path)
    # A phone's JPEG (MPO) carries previews and depth maps after the picture itself.
    if getattr(image, "is_animated", False) and image.format != "MPO":
        raise ExportproofError(f"{path} has several frames or pages. Save each as its own file.")


def _too_large(path: Path) -> ExportproofError:
    return ExportproofError(f"{path} has more pixels than the limit of {MAX_PIXELS:,}. Shrink it.")


def _to_rgb(image: Image.Image, path: Path) -> Image.Image:
    if image.mode.startswith("I;16") or (image.mode == "I" and path.suffix.lower() == ".pgm"):
        image = _to_eight_bits(image)
    elif image.mode in ("I", "F"):
        raise ExportproofError(
            f"{path} has signed or 32-bit pixels, which do not say what value is white. "
            "Save it with 8 or 16 unsigned bits."
        )
    if image.has_transparency_data:
        # What lies under transparent pixels is up to the program that saved them.
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    # Image.convert would clip at 255, and turn nearly every pixel white.
    values = np.asarray(image)
    grey = np.rint(values / np.float32(257)).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)
