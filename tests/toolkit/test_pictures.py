"""Opening and preparing pictures, however they were saved."""

import itertools
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from PIL.ImageOps import exif_transpose

from ascend_mnist.errors import InputError
from ascend_mnist.pictures.decode import find_pictures, read_header
from ascend_mnist.pictures.preparation import FITS, RESIZES, Preparation
from tests.helpers import run

pytestmark = pytest.mark.every_tensorflow  # each environment has another Pillow

GREY = np.array([[0, 50, 100], [150, 200, 255]], np.uint8).repeat(16, 0).repeat(16, 1)
COLOUR = np.dstack([GREY, GREY[::-1], 255 - GREY])


def read_pixels(path, *shape, **fields):
    return Preparation(*shape, **fields).pixels(path)


def assert_reads_as(path, pixels, tolerance=0, **fields):
    expected = np.atleast_3d(pixels).astype(int)
    assert read_header(path)[:3] == expected.shape
    assert np.abs(read_pixels(path, *expected.shape, **fields) - expected).mean() <= tolerance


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
    for resize, fit in itertools.product(RESIZES, ["stretch", "crop", "letterbox"]):
        steps = Preparation(10, 20, 1, resize, fit)
        with Image.open(tmp_path / f"a.{suffix}") as image:
            for picture in (tmp_path / f"a.{suffix}", image):
                assert np.abs(steps.pixels(picture) - steps.pixels(GREY).astype(int)).mean() < 1


@given(
    sizes=st.lists(st.integers(1, 30), min_size=4, max_size=4),
    orientation=st.integers(2, 8),
    resize=st.sampled_from(RESIZES),
    fit=st.sampled_from(FITS[:3]),
)
@settings(max_examples=200)
def test_a_tagged_picture_gives_the_very_pixels_of_the_turned_one(sizes, orientation, resize, fit):
    image = Image.fromarray(np.random.RandomState(0).randint(0, 256, (*sizes[:2], 3), np.uint8))
    image.getexif()[0x0112] = orientation
    steps = Preparation(*sizes[2:], 3, resize, fit)
    assert np.array_equal(steps.pixels(image), steps.pixels(np.array(exif_transpose(image))))


@pytest.mark.parametrize("white", [255, 1023, 4095, 65535])
def test_a_model_of_format_2_scales_each_16_bit_picture_by_itself(tmp_path, white):
    Image.fromarray(np.uint16(np.round(GREY / 255 * white))).save(tmp_path / "a.png")
    assert_reads_as(tmp_path / "a.png", GREY, resize="smooth")


@pytest.mark.parametrize(
    ("white", "stored", "seen"),
    [
        *((None, np.uint16(4000), 15), (4095, np.uint16(500), 31), (4095, np.uint16(9000), 255)),
        *((4095, np.uint8(9), 9), (255, np.uint16(4000), 15), (255, np.uint16(200), 200)),
        *((1, np.uint8(1), 255), (1, np.uint8(90), 90), (255, np.uint8(1), 1)),
    ],
)
def test_the_recorded_white_applies_to_pictures_of_its_depth(tmp_path, white, stored, seen):
    Image.fromarray(np.full((4, 4), stored)).save(tmp_path / "a.png")
    assert read_pixels(tmp_path / "a.png", 1, 1, 1, white=white).item() == seen


@pytest.mark.parametrize(("ink", "seen"), [(0, 255 - GREY), (255, GREY)])
def test_ink_that_is_only_in_alpha_stays_visible(tmp_path, ink, seen):
    Image.fromarray(np.dstack([np.full_like(GREY, ink), GREY])).save(tmp_path / "a.png")
    assert_reads_as(tmp_path / "a.png", seen, blend_alpha=True)
    assert_reads_as(tmp_path / "a.png", seen, resize="smooth")  # a model of format 2
    assert_reads_as(tmp_path / "a.png", np.full_like(GREY, ink))


@given(sizes=st.lists(st.integers(1, 40), min_size=4, max_size=4))
def test_bilinear_interpolates_between_the_centres_of_pixels(sizes):
    pixels = np.random.RandomState(0).randint(0, 256, sizes[:2], np.uint8)
    expected = pixels
    for old, new in zip(sizes[:2], sizes[2:]):
        centres = (np.arange(new) + 0.5) * old / new - 0.5
        expected = np.array([np.interp(centres, range(old), line) for line in expected.T])
    assert np.abs(read_pixels(pixels, *sizes[2:], 1)[..., 0] - expected).max() < 0.501


@pytest.mark.parametrize("fit", FITS)
def test_a_path_an_image_and_an_array_give_the_same_pixels(tmp_path, fit):
    photo = np.full((90, 120, 3), 230, np.uint8)
    photo[20:70, 58:62] = (0, 0, 90)
    Image.fromarray(photo).save(tmp_path / "a.png")
    forms = [tmp_path / "a.png", str(tmp_path / "a.png"), Image.fromarray(photo), photo]
    images = Preparation(32, 32, 3, fit=fit).stack(forms)
    assert images.std() > 10 and (images == images[0]).all()


@pytest.mark.parametrize("array", [COLOUR / 255, COLOUR[None], COLOUR[..., :2], GREY[:0], None])
def test_an_array_that_is_no_picture_is_refused(array):
    with pytest.raises(InputError, match="A picture must be uint8"):
        read_pixels(array, 8, 8, 3)


@pytest.mark.parametrize("fit", ["stretch", "crop", "letterbox"])
@pytest.mark.parametrize("size", [(300, 500), (500, 300)])
def test_a_box_maps_back_to_the_photo(fit, size):
    photo = np.zeros(size, np.uint8)
    photo[140:200, 120:260] = 255
    steps = Preparation(96, 128, 1, fit=fit)
    box = Image.fromarray(steps.pixels(photo)[..., 0] // 128).getbbox()
    assert np.abs(steps.to_photo([box], photo) - [120, 140, 260, 200]).max() <= 3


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
        import sys, warnings
        import numpy, PIL.Image
        before = PIL.Image.MAX_IMAGE_PIXELS, list(warnings.filters)
        from ascend_mnist.pictures.preparation import Preparation
        print(Preparation(1, 1, 1, "smooth").pixels(sys.argv[1]).item())
        assert (PIL.Image.MAX_IMAGE_PIXELS, warnings.filters) == before
    """
    result = run(sys.executable, "-c", program, tmp_path / "phone.jpg")
    assert (result.stdout, result.stderr) == ("77\n", "")
