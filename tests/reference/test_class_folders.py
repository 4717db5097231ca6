"""Datasets that are folders of pictures."""

import numpy as np
import pytest
from PIL import Image

from ascend_mnist.errors import InputError
from ascend_mnist.pictures.dataset import load_dataset

pytestmark = pytest.mark.every_tensorflow  # for the Pillow that comes with each
COLOURS = {"car": (200, 0, 0), "train": (0, 200, 0), "猫 [1]": (0, 0, 200)}


def write_classes(folder, colours=COLOURS, count=12, size=(20, 16), suffix="png"):
    for name, colour in colours.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            Image.new("RGB", size, colour).save(folder / name / f"{index}.{suffix}")


def assert_labels_match_the_colours(dataset):
    assert dataset.class_names == tuple(COLOURS)
    for split in (dataset.train, dataset.validation, dataset.test):
        assert np.array_equal(split.images[:, 0, 0].argmax(axis=1), split.labels)
        assert set(split.labels) == {0, 1, 2}


@pytest.mark.parametrize("inside", ["", "unpacked", "train"])
def test_every_split_gets_every_class_and_strays_are_left_out(tmp_path, inside):
    write_classes(tmp_path / inside)
    write_classes(tmp_path / inside, {".ipynb_checkpoints": 0, "car/.thumbnails": 0, "empty": 0}, 0)
    for stray in ("labels.csv", "car/Thumbs.db", "car/._0.png", "car/.thumbnails/0.png"):
        (tmp_path / inside / stray).write_text("file,label\n")
    dataset = load_dataset(tmp_path)
    assert str(dataset) == "27 train, 3 validation, 6 test"
    assert dataset.image_shape == (16, 20, 3)
    assert_labels_match_the_colours(dataset)


@pytest.mark.parametrize(
    "names",
    [
        ("Training", "val", "test"),
        ("training_set", "validation_set", "test_set"),
        ("seg_train/seg_train", "seg_val/seg_val", "seg_test/seg_test"),
    ],
)
def test_the_folders_own_splits_are_kept(tmp_path, names):
    write_classes(tmp_path, {"unlabelled": (9, 9, 9)})
    for name, count in zip(names, (12, 2, 3)):
        write_classes(tmp_path / name, count=count)
    dataset = load_dataset(tmp_path)
    assert str(dataset) == "36 train, 6 validation, 9 test"
    assert_labels_match_the_colours(dataset)


def test_class_folders_may_be_links(tmp_path):
    write_classes(tmp_path / "store")
    (tmp_path / "data/train").mkdir(parents=True)
    for name in COLOURS:
        (tmp_path / "data/train" / name).symlink_to(tmp_path / "store" / name)
    assert_labels_match_the_colours(load_dataset(tmp_path / "data"))


def test_rare_classes_are_trained_on_and_keep_their_names(tmp_path):
    write_classes(tmp_path, {"1.5": (200, 0, 0)}, count=100)
    write_classes(tmp_path, {f"{n}.0": (0, n, 0) for n in range(9)}, count=1)
    dataset = load_dataset(tmp_path)
    assert dataset.class_names[:3] == ("0.0", "1.0", "1.5")
    assert len(set(dataset.train.labels)) == 10


def test_mixed_sizes_need_an_image_size(tmp_path):
    write_classes(tmp_path, count=11)
    write_classes(tmp_path, count=1, size=(300, 200), suffix="JPG")
    with pytest.raises(InputError, match=r"16x20, and .*0.JPG is 200x300. .* --image_size 64"):
        load_dataset(tmp_path)
    dataset = load_dataset(tmp_path, (32, 48))
    assert dataset.image_shape == (32, 48, 3)
    assert_labels_match_the_colours(dataset)


def test_numbered_classes_are_in_order_and_grey_saved_as_colour_is_grey(tmp_path):
    write_classes(tmp_path, {str(n): (n, n, n) for n in range(12)}, count=3)
    dataset = load_dataset(tmp_path)
    assert dataset.class_names == tuple(str(n) for n in range(12))
    assert dataset.image_shape == (16, 20, 1)
    assert np.array_equal(dataset.train.images[:, 0, 0, 0], dataset.train.labels)


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        (["train", "test"], "have no class folders"),
        (["train/a", "train/b", "test/c"], "has the label c, which no training image has"),
        (["car", "ship", "train/old", "train/new"], "--labels outer +car, ship, train"),
        (["a"], "number of classes in .* is 1"),
    ],
)
def test_unusable_folders_are_refused_with_the_cause(tmp_path, folders, cause):
    write_classes(tmp_path, {name: (index, 0, 0) for index, name in enumerate(folders)})
    with pytest.raises(InputError, match=cause):
        load_dataset(tmp_path)


def test_a_damaged_picture_is_named(tmp_path):
    write_classes(tmp_path)
    (tmp_path / "car/3.png").write_bytes(b"")
    with pytest.raises(InputError, match=r"car/3\.png"):
        load_dataset(tmp_path)


def test_too_many_pixels_are_refused_before_any_is_decoded(tmp_path, monkeypatch):
    write_classes(tmp_path)
    monkeypatch.setattr("ascend_mnist.pictures.stored.MAX_PIXEL_BYTES", 36 * 64 * 64 * 3 - 1)
    monkeypatch.delattr("ascend_mnist.pictures.preparation.Preparation.pixels")
    with pytest.raises(InputError, match="of pixels, and the limit is"):
        load_dataset(tmp_path, (64, 64))


def test_masks_of_zeros_and_ones_are_black_and_white(tmp_path):
    write_classes(tmp_path, {"off": (0, 0, 0), "on": (1, 1, 1)})
    train = load_dataset(tmp_path).train
    assert np.array_equal(train.images[:, 0, 0, 0], train.labels * 255)
