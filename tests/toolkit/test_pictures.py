"""Opening pictures, however they were saved."""

import sys

import numpy as np
import pytest
from PIL import Image

from ascend_mnist.errors import InputError
from ascend_mnist.pictures.decode import find_pictures, read_header, read_pixels
from tests.helpers import run

pytestmark = pytest.mark.every_tensorflow  # each environment has another Pillow

GREY = np.array([[0, 50, 100], [150, 200, 255]], np.uint8).repeat(16, 0).repeat(16, 1)
COLOUR = np.dstack([GREY, GREY[::-1], 255 - GREY])


def assert_reads_as(path, pixels, tolerance=0):
    expected = np.atleast_3d(pixels).astype(int)
    assert read_header(path)[:3] == expected.shape
    assert np.abs(read_pixels(path, *expected.shape) - expected).mean() <= tolerance


@pytest.mark.parametrize("suffix", ["bmp", "gif", "jfif", "png", "ppm", "tif"])
@pytest.mark.parametrize("pixels", [GREY, COLOUR], ids=["grey", "colour"])
def test_every_format(tmp_path, suffix, pixels):
    Image.fromarray(pixels).save(tmp_path / f"a.{suffix}")
    assert_reads_as(find_pictures([tmp_path])[0], pixels, tolerance=6 * (suffix == "jfif"))


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        *((2, GREY[:, ::-1]), (3, GREY[::-1, ::-1]), (4, GREY[::-1]), (5, GREY.T)),
        *((6, np.rot90(GREY)), (7, GREY[::-1, ::-1].T), (8, np.rot90(GREY, -1))),
    ],
)
def test_a_picture_is_turned_upright(tmp_path, suffix, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {"compression": "tiff_lzw"} if suffix == "tif" else {}
    Image.fromarray(stored).save(tmp_path / f"a.{suffix}", exif=exif, **options)
    assert_reads_as(tmp_path / f"a.{suffix}", GREY, tolerance=1)


@pytest.mark.parametrize("white", [255, 1023, 4095, 65535])
def test_any_depth_in_a_16_bit_file(tmp_path, white):
    Image.fromarray(np.uint16(np.round(GREY / 255 * white))).save(tmp_path / "a.png")
    assert_reads_as(tmp_path / "a.png", GREY)


@pytest.mark.parametrize(("ink", "seen"), [(0, 255 - GREY), (255, GREY)])
def test_ink_that_is_only_in_alpha_stays_visible(tmp_path, ink, seen):
    Image.fromarray(np.dstack([np.full_like(GREY, ink), GREY])).save(tmp_path / "a.png")
    assert_reads_as(tmp_path / "a.png", seen)


def test_grey_and_colour_convert_and_resize(tmp_path):
    Image.new("RGB", (90, 70), (255, 0, 0)).save(tmp_path / "red.png")
    Image.new("L", (5, 5), 9).save(tmp_path / "grey.png")
    assert read_pixels(tmp_path / "red.png", 1, 2, 1).tolist() == [[[76], [76]]]
    assert read_pixels(tmp_path / "grey.png", 2, 1, 3).tolist() == [[[9, 9, 9]]] * 2


def test_folders_are_searched_through_links_and_without_hidden_files(tmp_path):
    for name in ["b/2.PNG", "b/._2.PNG", "a/1.pbm", ".cache/3.png", "a/notes.txt"]:
        (tmp_path / "real" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "real" / name).touch()
    (tmp_path / "top").mkdir()
    (tmp_path / "top/link").symlink_to(tmp_path / "real")
    (tmp_path / "real/a/loop").symlink_to(tmp_path / "real")
    assert [path.name for path in find_pictures([tmp_path / "top"])] == ["1.pbm", "2.PNG"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "a.png is not a picture"),
        (b"<html>Not found</html>", "a.png is not a picture"),
        (b"P5 20 20 255 cut short", "a.png cannot be read"),
        (b"P5 20000 20000 255 ", "a.png is past the limit of 250 megapixels"),
    ],
)
def test_an_unusable_file_is_named(tmp_path, content, message):
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_pixels(tmp_path / "a.png", 8, 8, 1)


@pytest.mark.slow
def test_a_200_megapixel_photo_opens_and_no_setting_changes(tmp_path):
    Image.new("L", (16320, 12240), 77).save(tmp_path / "phone.jpg")
    program = """if True:
        import pathlib, sys, warnings
        import numpy, PIL.Image
        before = PIL.Image.MAX_IMAGE_PIXELS, list(warnings.filters)
        from ascend_mnist.pictures.decode import read_pixels
        print(read_pixels(pathlib.Path(sys.argv[1]), 1, 1, 1).item())
        assert (PIL.Image.MAX_IMAGE_PIXELS, warnings.filters) == before
    """
    result = run(sys.executable, "-c", program, tmp_path / "phone.jpg")
    assert (result.stdout, result.stderr) == ("77\n", "")
