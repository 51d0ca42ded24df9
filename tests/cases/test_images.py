import numpy as np
import pytest
from PIL import ExifTags, Image

from exportproof.cases import images
from exportproof.cases.images import read_image
from exportproof.errors import ExportproofError

COLOUR = np.random.default_rng(0).integers(0, 256, (6, 8, 3), dtype=np.uint8)
GREY = COLOUR[..., 0]


def saved_and_read(image, path, **options):
    image.save(path, **options)
    result = read_image(path)
    assert result.mode == "RGB"
    return np.asarray(result)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("RGB", "bmp"),
        ("RGB", "webp"),
        ("RGBA", "png"),
        ("CMYK", "tiff"),
        ("P", "png"),
        ("P", "gif"),
    ],
)
def test_colour_modes_give_the_same_pixels(tmp_path, mode, suffix):
    image = Image.fromarray(COLOUR).convert(mode, palette=Image.Palette.ADAPTIVE)
    pixels = saved_and_read(image, tmp_path / f"a.{suffix}", lossless=True)
    np.testing.assert_array_equal(pixels, COLOUR)


def test_cmyk_jpeg_is_not_inverted(tmp_path):
    image = Image.new("RGB", (8, 8), (200, 40, 90)).convert("CMYK")
    np.testing.assert_allclose(
        saved_and_read(image, tmp_path / "a.jpg")[0, 0], (200, 40, 90), atol=2
    )


@pytest.mark.parametrize("suffix", ["png", "tiff", "pgm"])
@pytest.mark.parametrize("values", [GREY, GREY.astype(np.uint16) * 257], ids=["8-bit", "16-bit"])
def test_grey_fills_three_channels(tmp_path, values, suffix):
    pixels = saved_and_read(Image.fromarray(values), tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(pixels, np.dstack([GREY] * 3))


@pytest.mark.parametrize(
    ("mode", "colour", "options", "shown"),
    [
        ("RGBA", (9, 9, 9, 0), {}, 255),
        ("RGBA", (0, 0, 0, 51), {}, 204),
        ("LA", (9, 0), {}, 255),
        ("P", 0, {"transparency": 0}, 255),
        ("I;16", 900, {"transparency": 900}, 255),
    ],
)
def test_transparency_is_laid_on_white(tmp_path, mode, colour, options, shown):
    pixels = saved_and_read(Image.new(mode, (2, 2), colour), tmp_path / "a.png", **options)
    assert (pixels == shown).all()


@pytest.mark.parametrize(("suffix", "tolerance"), [("png", 0), ("tiff", 0), ("jpg", 4)])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation_is_applied(tmp_path, orientation, turns, suffix, tolerance):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = Image.fromarray(np.rot90(COLOUR, turns))
    options = {"quality": 100, "subsampling": 0} if suffix == "jpg" else {}
    pixels = saved_and_read(stored, tmp_path / f"a.{suffix}", exif=exif, **options)
    np.testing.assert_allclose(pixels.astype(int), COLOUR, atol=tolerance)


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_truncated_image_is_refused(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(COLOUR).resize((200, 200)).save(path)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(ExportproofError, match=f"a.{suffix} cannot be decoded"):
        read_image(path)


def test_file_that_is_no_image_is_refused(tmp_path):
    (tmp_path / "a.png").write_text("<html>Not found</html>")
    with pytest.raises(ExportproofError, match="is none of PNG, JPEG"):
        read_image(tmp_path / "a.png")


def test_animation_is_refused(tmp_path):
    frames = {"save_all": True, "append_images": [Image.fromarray(255 - GREY)]}
    with pytest.raises(ExportproofError, match="several frames"):
        saved_and_read(Image.fromarray(GREY), tmp_path / "a.gif", **frames)


def test_float_pixels_are_refused(tmp_path):
    with pytest.raises(ExportproofError, match="what value is white"):
        saved_and_read(Image.new("F", (2, 2), 0.5), tmp_path / "a.tiff")


@pytest.mark.parametrize("height", [images.MAX_PIXELS // 10_000 + 1, 1_000_000])
def test_huge_image_is_refused_from_its_header(tmp_path, height):
    (tmp_path / "a.pgm").write_text(f"P5 10000 {height} 255 ")
    with pytest.raises(ExportproofError, match="more pixels than the limit"):
        read_image(tmp_path / "a.pgm")
