"""`predict`, on pictures as people save them."""

import csv
import itertools
import json
import shlex
import shutil
import sys

import absl
import numpy as np
import PIL
import pytest
import tensorflow.compat.v1 as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter, ImageOps

from ascend_mnist.pictures.decode import read_picture
from ascend_mnist.pictures.handwriting import to_mnist
from tests.graphs import build, save
from tests.handwriting import PAPERS, paper, photo, random_photo, stroke
from tests.helpers import FROZEN, ROOT, call, doc_commands, manifest, reference
from tests.standins.acl_board import Board, assert_released, use_acl


@pytest.fixture
def predict(default_model):
    def digits(*paths, status=0):
        flags = ["--json", "--graph", default_model / FROZEN]
        rows = json.loads(call("predict", *paths, *flags, status=status).stdout)
        return [row["digit"] for row in rows]

    return digits


@pytest.fixture(scope="module")
def digits(mnist):
    """An image of each digit, in order."""
    return [mnist.validation.images[mnist.validation.labels == digit][3] for digit in range(10)]


def save_all(pictures, folder):
    for index, picture in enumerate(pictures):
        picture.save(folder / f"{index:05}.png", compress_level=1)
    return folder


def in_alpha(shade):
    return lambda grey: Image.merge("LA", [Image.new("L", grey.size, shade), ImageOps.invert(grey)])


def in_palette(grey):
    """Black ink, where index 1 is black too but transparent."""
    picture = grey.point(lambda shade: shade > 127)
    picture.putpalette([0] * 6)
    return picture


def sideways(orientation, degrees):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return "jpg", lambda grey: grey.rotate(degrees, expand=True), {"exif": exif}


@pytest.mark.slow
@pytest.mark.parametrize("kind", PAPERS)
@pytest.mark.parametrize("pen", ["marker", "hairline"])
def test_any_paper_and_pen(predict, digits, tmp_path, kind, pen):
    pictures = [
        photo(stroke(digit, pen=pen), paper(kind, seed=i)) for i, digit in enumerate(digits)
    ]
    found = predict(save_all([*pictures, photo(0, paper(kind))], tmp_path))
    assert found == [*range(10), None]


@pytest.mark.slow
def test_a_small_digit_in_the_corner_of_a_wide_canvas(predict, digits, tmp_path):
    pictures = [photo(stroke(digit, (1600, 500), 90, (1500, 5)), 1.0) for digit in digits]
    assert predict(save_all(pictures, tmp_path)) == [*range(10)]


@pytest.mark.every_tensorflow
@pytest.mark.parametrize(
    ("suffix", "convert", "options"),
    [
        ("png", ImageOps.invert, {}),
        ("png", in_alpha(0), {}),
        ("png", in_alpha(255), {}),
        ("png", lambda grey: in_alpha(255)(grey).convert("RGBA"), {}),
        ("png", in_palette, {"transparency": 1}),
        ("png", lambda grey: grey.convert("RGBA"), {}),
        ("png", lambda grey: ImageOps.colorize(grey, "navy", "wheat"), {}),
        ("png", lambda grey: Image.fromarray(np.asarray(grey, np.uint16) * 257), {}),
        ("gif", lambda grey: grey.convert("RGB").quantize(16), {}),
        ("bmp", lambda grey: grey.convert("1", dither=Image.Dither.NONE), {}),
        ("jpg", lambda grey: grey.convert("CMYK"), {}),
        ("png", lambda grey: Image.fromarray(np.asarray(grey, np.uint16) * 4), {}),  # 10 bits
        ("png", lambda grey: grey.point(lambda shade: shade < 128), {}),  # a mask of 0s and 1s
        ("png", lambda grey: ImageOps.colorize(grey, "red", "green"), {}),  # equally bright
        *(sideways(3, 180), sideways(6, 90), sideways(8, 270)),
    ],
)
def test_the_network_sees_the_same_however_it_was_saved(digits, tmp_path, suffix, convert, options):
    plain = photo(stroke(digits[2]), 1.0, darkness=1)
    convert(plain).save(tmp_path / f"a.{suffix}", **options)
    expected = to_mnist(plain).astype(int)
    seen = to_mnist(read_picture(tmp_path / f"a.{suffix}", 512))
    shifts = itertools.product((-1, 0, 1), repeat=2)  # centring rounds to a whole pixel
    assert min(np.abs(np.roll(seen, by, (0, 1)) - expected).mean() for by in shifts) < 3


@pytest.mark.slow
def test_mnists_own_images_lose_almost_nothing(predict, default_model, mnist, tmp_path):
    found = predict(save_all((Image.fromarray(i[..., 0]) for i in mnist.test.images), tmp_path))
    assert np.mean(found == mnist.test.labels) >= manifest(default_model)["test_accuracy"] - 0.001


@pytest.mark.slow
def test_other_peoples_pictures(predict):
    folder = reference("pictures")
    with (folder / "SOURCES.tsv").open() as table:
        rows = [
            row for row in csv.DictReader(table, delimiter="\t") if "sideways" not in row["file"]
        ]
    found = predict(*(folder / row["file"] for row in rows))
    assert None not in found
    assert np.mean([digit == int(row["digit"]) for digit, row in zip(found, rows)]) > 0.97


@pytest.mark.slow
def test_any_grain_crop_and_contrast(predict, mnist, tmp_path):
    images, labels = mnist.validation.images[:150], mnist.validation.labels[:150]
    found = predict(save_all(map(random_photo, images, range(150)), tmp_path))
    assert found.count(None) <= 1  # faint ink under a deep vignette
    assert np.mean(found == labels) > 0.9


@pytest.mark.parametrize("seed", range(20))
def test_a_blank_page_holds_no_digit(seed):
    assert to_mnist(random_photo(np.zeros((28, 28), np.uint8), seed)) is None


@pytest.mark.slow
@pytest.mark.parametrize("margin", [0, 12])
def test_a_bold_digit_cropped_tightly_on_grainy_paper(predict, digits, tmp_path, margin):
    random, pictures = np.random.RandomState(0), []
    for digit in digits:
        ink = stroke(digit, (200, 200), 200)
        ink = np.pad(ink[np.ix_(ink.max(axis=1) > 0.5, ink.max(axis=0) > 0.5)], margin)
        pictures.append(photo(ink, random.normal(0.7, 0.1, ink.shape), darkness=0.5))
    assert predict(save_all(pictures, tmp_path)) == [*range(10)]


@pytest.mark.parametrize("seed", range(10))
def test_bold_ink_that_hides_the_grain_is_not_taken_for_the_paper(digits, seed):
    bold = Image.fromarray(stroke(digits[seed], (120, 120), 120).astype(np.float32))
    ink = np.asarray(bold.filter(ImageFilter.MaxFilter(9)))
    ink = np.pad(ink[np.ix_(ink.max(axis=1) > 0.5, ink.max(axis=0) > 0.5)], 3)
    grain = np.random.RandomState(seed).normal(0, 0.08, ink.shape) * (1 - ink)
    seen, clean = (to_mnist(photo(ink, 0.8 + each, darkness=0.3)) for each in (grain, 0))
    assert np.corrcoef(seen.ravel(), clean.ravel())[0, 1] > 0.7


@pytest.mark.parametrize("digit", [0, 3, 8])
@pytest.mark.parametrize("axis", [0, 1])
def test_the_faint_half_of_a_stroke_is_kept(digits, digit, axis):
    ink = stroke(digits[digit], (200, 200), 160)
    faded = ink * np.where(np.indices(ink.shape)[axis] > 100, 0.3, 1)
    seen, whole = (to_mnist(photo(each, paper("white", (200, 200)))) for each in (faded, ink))
    assert seen.mean() == pytest.approx(whole.mean(), rel=0.2)


@pytest.mark.parametrize("height", [14, 20])
def test_a_tiny_picture_that_is_nearly_all_ink_holds_a_digit(digits, height):
    for digit in digits:
        picture = Image.fromarray(digit.squeeze())
        picture = ImageOps.pad(picture.crop(picture.getbbox()), (height * 2 // 3, height))
        assert to_mnist(ImageOps.invert(picture)) is not None


@pytest.mark.slow
def test_a_dithered_scan(predict, digits, tmp_path):
    for index, digit in enumerate(digits):
        photo(stroke(digit), paper("white")).convert("1").save(tmp_path / f"{index}.pbm")
    assert predict(tmp_path) == [*range(10)]


def test_an_unreadable_file_is_reported_and_the_rest_are_read(small_model, digits, tmp_path):
    save_all([photo(stroke(digits[0]), 1.0), photo(0, paper("white"))], tmp_path)
    (tmp_path / "0.png").write_text("not a picture")
    flags = [tmp_path, "--graph", small_model / FROZEN, "--preview"]
    for _ in range(2):  # the second time, the sheet is among the pictures
        result = call("predict", *flags, tmp_path / "sheet.png", status=1)
        assert "0.png is not a picture" in result.stderr
        assert [line.split(": ")[1][:2] for line in result.stdout.splitlines()] == ["0 ", "no"]
    assert Image.open(tmp_path / "sheet.png").width > 112
    assert "is in the way" in call("predict", *flags, tmp_path / "00000.png", status=2).stderr


def test_a_graph_that_takes_uint8_gets_the_pixels_unscaled(digits, tmp_path):
    def is_a_seven_if_ink_is_bright(x):
        return tf.one_hot(tf.cast(tf.reduce_max(x, 1) > 200, tf.int32) * 7, 10)

    graph = save(build(is_a_seven_if_ink_is_bright, [None, 784], tf.uint8), tmp_path / "g.pb")
    save_all([photo(stroke(digits[0]), 1.0)], tmp_path)
    assert ": 7 (" in call("predict", tmp_path, "--graph", graph).stdout


def test_a_preview_is_written_whole_or_not_at_all(small_model, digits, tmp_path, monkeypatch):
    def fill_the_disk(_, path, **__):
        path.write_bytes(b"\x89PNG")
        raise OSError(28, "No space left on device")

    save_all([photo(stroke(digits[0]), 1.0)], tmp_path)
    monkeypatch.setattr(Image.Image, "save", fill_the_disk)
    flags = ["--graph", small_model / FROZEN, "--preview", tmp_path / "sheet.png"]
    assert "No space left" in call("predict", tmp_path, *flags, status=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["00000.png"]


def answers(*arguments):
    return json.loads(call("predict", *arguments, "--json").stdout)


@pytest.fixture(scope="module")
def photos(digits, tmp_path_factory):
    pictures = [photo(stroke(digit, (90, 70), 60), 0.9) for digit in digits[:5]]
    return save_all(pictures, tmp_path_factory.mktemp("photos"))


@pytest.mark.parametrize("flags", [[], ["--batch=4", "--aipp"], ["--batch=1,2,8"]])
def test_an_om_gives_the_answers_of_its_graph(small_model, photos, tmp_path, monkeypatch, flags):
    om = Board(tmp_path).convert(small_model / FROZEN, tmp_path / "hand_write", *flags)
    acl = use_acl(monkeypatch)
    expected = answers(photos, "--graph", small_model / FROZEN)
    for row in expected:
        row["confidence"] = pytest.approx(row["confidence"], abs=0.005)  # AIPP works in float16
    assert answers(photos, "--graph", om) == expected
    assert_released(acl)


def test_an_om_away_from_a_board_says_what_is_missing(photos, tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "ascend_mnist.board.runner", raising=False)
    (tmp_path / "a.om").touch()
    assert "set_env.sh" in call("predict", photos, "--graph", tmp_path / "a.om", status=2).stderr


@pytest.mark.slow
def test_a_board_needs_no_tensorflow(small_model, photos, tmp_path):
    board = Board(tmp_path, packages=(np, PIL, absl))
    om = board.convert(small_model / FROZEN, tmp_path / "hand_write")
    words = ["python3", ROOT / "cli.py", "predict", photos, "--graph", om, "--json"]
    found = json.loads(board.run(*words, env={"PYTHONPATH": board.site_packages}).stdout)
    expected = answers(photos, "--graph", small_model / FROZEN)
    assert [row["digit"] for row in found] == [row["digit"] for row in expected]


@pytest.mark.slow
def test_a_model_of_other_pictures_answers_with_its_class_names(tmp_path, monkeypatch):
    colours = {"green": (0, 200, 0), "红色": (200, 0, 0)}
    random = np.random.RandomState(0)
    for name, colour in colours.items():
        (tmp_path / "data" / name).mkdir(parents=True)
        pixels = np.uint8(colour + random.randint(0, 50, (60, 16, 24, 3)))
        save_all(map(Image.fromarray, pixels), tmp_path / "data" / name)
        Image.new("RGB", (300, 300), colour).save(tmp_path / f"{name}.jpg")
    call("train", "--data", tmp_path / "data", "--epochs", 20, "--output_dir", tmp_path / "model")
    pictures = [tmp_path / f"{name}.jpg" for name in colours]
    graph = tmp_path / "model" / FROZEN
    found = answers(*pictures, "--graph", graph, "--preview", tmp_path / "sheet.png")
    assert [(row["class"], row["digit"]) for row in found] == [(name, None) for name in colours]
    assert (np.asarray(Image.open(tmp_path / "sheet.png"))[..., 1] == 0).any()  # it shows red

    om = Board(tmp_path / "home").convert(graph, tmp_path / "home/hand_write", "--aipp")
    use_acl(monkeypatch)
    assert "manifest.json" in call("predict", *pictures, "--graph", om, status=2).stderr
    shutil.copy(tmp_path / "model/manifest.json", om.parent)
    assert [row["class"] for row in answers(*pictures, "--graph", om)] == list(colours)


def test_the_commands_in_the_manual(model_copy, photos, monkeypatch):
    monkeypatch.chdir(model_copy.parent)
    shutil.copytree(photos, "scans")
    Image.open(photos / "00000.png").save("photo.jpg")
    lines = [line for line in doc_commands("docs/board.md") if "cli.py predict" in line]
    as_text, as_json = (call(*shlex.split(line)[2:]) for line in lines)
    (row,) = json.loads(as_json.stdout)
    assert as_text.stdout.startswith(f"photo.jpg: {row['digit']} (")
    assert list(row) == ["file", "digit", "class", "confidence"]


@pytest.mark.every_tensorflow
@given(
    height=st.integers(1, 200),
    width=st.integers(1, 200),
    share=st.sampled_from([0, 0.001, 0.05, 0.5, 1]),
    grain=st.integers(1, 20),
)
def test_any_pixels_give_an_image_or_no_digit(height, width, share, grain):
    blots = np.random.RandomState(grain).rand(height, width) < share
    image = to_mnist(
        Image.fromarray(np.uint8(blots.repeat(grain, 0).repeat(grain, 1)[:height, :width]) * 255)
    )
    assert image is None or (image.shape == (28, 28, 1) and image.max() > 0)
    assert image is None or 0 < share < 1
