"""Datasets that are folders of pictures."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from ascend_mnist.errors import InputError
from ascend_mnist.pictures.dataset import load_dataset
from tests.handwriting import paper, photo, stroke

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
    assert all(name in str(dataset.left_out) for name in ("labels.csv", "Thumbs.db", "empty"))
    assert_labels_match_the_colours(dataset)


@pytest.mark.parametrize(
    "names",
    [
        ("Training", "val", "test"),
        ("training_set", "validation_set", "test_set"),
        ("训练集", "验证集", "测试集"),
        ("TrainSet", "dev", "TESTING"),
        ("traindata", "eval", "test1"),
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
    assert dataset.left_out == ["Left out 12 picture(s), in no class of a split: unlabelled/"]
    shutil.rmtree(tmp_path / "unlabelled")
    assert load_dataset(tmp_path).checksum() == dataset.checksum()


def test_splits_may_lie_inside_the_classes(tmp_path):
    for name, colour in COLOURS.items():
        write_classes(tmp_path / name, {"training": colour})
        write_classes(tmp_path / name, {"Test": colour}, count=2)
    dataset = load_dataset(tmp_path)
    assert str(dataset) == "33 train, 3 validation, 6 test"
    assert_labels_match_the_colours(dataset)


def write_tree(top, folders):
    write_classes(top, {name: (30 * index, 0, 0) for index, name in enumerate(folders)})


def test_a_class_may_start_as_a_split_does(tmp_path):
    write_tree(tmp_path, ["trainers/nike", "trainers/puma", "boots/ecco", "valenki/ugg"])
    dataset = load_dataset(tmp_path)
    assert (dataset.class_names, dataset.left_out) == (("boots", "trainers", "valenki"), [])


def test_a_second_training_folder_is_named(tmp_path):
    write_tree(tmp_path, ["train1/a", "train1/b", "train2/a", "train2/b"])
    assert load_dataset(tmp_path).left_out[0].endswith(": train2/")


def test_a_tree_that_fits_no_rule_is_asked_about(tmp_path):
    write_tree(tmp_path, ["day/cat", "day/dog", "night/cat", "night/dog"])
    with pytest.raises(InputError, match=r"outer +day, night\n +--labels inner +cat, dog"):
        load_dataset(tmp_path)
    for level, names in (("outer", ("day", "night")), ("inner", ("cat", "dog"))):
        dataset = load_dataset(tmp_path, labels=level)
        assert (dataset.class_names, len(dataset.train)) == (names, 36)
        assert load_dataset(tmp_path, class_names=names).checksum() == dataset.checksum()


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
    dataset = load_dataset(tmp_path, default_size=(32, 48))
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
        (["cat", "dog", "test"], "Which folders"),
        (["train/a", "train/b", "holdout/a", "holdout/b"], "Which folders"),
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
    dataset = load_dataset(tmp_path)
    assert np.array_equal(dataset.train.images[:, 0, 0, 0], dataset.train.labels * 255)
    assert dataset.preparation.pixels(tmp_path / "on/0.png").min() == 255


def write_deep(top, values):
    for name, value in values.items():
        (top / name).mkdir(parents=True)
        for index in range(12):
            Image.fromarray(np.full((16, 16), value, np.uint16)).save(top / name / f"{index}.png")


def test_16_bit_pictures_share_one_scale(tmp_path):
    write_deep(tmp_path, {"cold": 1000, "hot": 4000})
    dataset = load_dataset(tmp_path)
    expected = np.array([1000, 4000])[dataset.train.labels] // 16
    assert np.array_equal(dataset.train.images[:, 0, 0, 0], expected)
    assert dataset.preparation.pixels(tmp_path / "cold/0.png").max() == 1000 // 16


def test_splits_on_different_scales_are_refused(tmp_path):
    write_deep(tmp_path, {"train/a": 1000, "train/b": 4000, "test/a": 16000, "test/b": 64000})
    with pytest.raises(InputError, match="train images reach 4000, and the test images 64000"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("fit", [None, "crop", "letterbox", "handwriting"])
def test_the_recorded_preparation_gives_the_training_pixels_again(mnist, tmp_path, fit):
    for row in range(12):
        path = tmp_path / str(row % 2) / f"{row}.jpg"
        path.parent.mkdir(exist_ok=True)
        ink = stroke(mnist.train.images[row], (240, 180), 120)
        photo(ink, paper("white", (240, 180), row)).save(path)
    dataset = load_dataset(tmp_path, (28, 28), fit=fit)
    assert dataset.preparation.fit == (fit or "stretch")
    again = load_dataset(tmp_path, None, dataset.class_names, preparation=dataset.preparation)
    assert again.checksum() == dataset.checksum()
    seen = {dataset.preparation.pixels(path).tobytes() for path in tmp_path.glob("*/*")}
    assert {image.tobytes() for image in dataset.train.images} < seen


def test_a_model_of_format_2_keeps_the_splits_that_it_was_trained_on(tmp_path):
    write_classes(tmp_path / "train")
    write_classes(tmp_path / "val", count=2)
    dataset = load_dataset(tmp_path)
    assert str(dataset) == "36 train, 6 validation, no test split"
    old = load_dataset(tmp_path, preparation=replace(dataset.preparation, white=None))
    assert str(old) == "30 train, 6 validation, 6 test"


def write_listed(top, header, line, folder="images", name="labels.csv", count=36):
    """Writes pictures into one folder, and a list with a `line` for each."""
    (top / folder).mkdir(parents=True, exist_ok=True)
    lines = [header]
    for row in range(count):
        label = list(COLOURS)[row % 3]
        Image.new("RGB", (16, 16), COLOURS[label]).save(top / folder / f"{row}.png")
        lines.append(line.format(row=row, label=label))
    (top / name).write_text("\n".join(lines), encoding="utf-8")


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("", "images/{row}.png,{label}"),
        ("", './images/{row}.png "{label}"'),
        ("id,breed", "{row},{label}"),
        ("\ufeff类别;文件", "{label} ;{row}.PNG;\r"),
        (",file,width,label", "{row},{row}.png,16,{label}"),
        ("Our pictures\n\npath\tclass", "C:\\old\\images\\{row}.png\t{label}"),
    ],
)
def test_a_list_gives_the_labels(tmp_path, header, line):
    write_listed(tmp_path, header, line)
    for data, labels in ((".", None), ("labels.csv", None), ("images", tmp_path / "labels.csv")):
        dataset = load_dataset(tmp_path / data, labels=labels)
        assert (str(dataset), dataset.left_out) == ("27 train, 3 validation, 6 test", [])
        assert_labels_match_the_colours(dataset)


def test_a_label_that_is_typed_in_two_ways_is_pointed_out(tmp_path):
    write_listed(tmp_path, "", "{row}.png,{label}")
    text = (tmp_path / "labels.csv").read_text("utf-8").replace("car", "Car", 1)
    text = text.replace("train", "e\u0301t\xe9", 1).replace("train", "\xe9t\xe9")
    (tmp_path / "labels.csv").write_text(text, "utf-8")
    dataset = load_dataset(tmp_path)
    assert dataset.class_names == ("Car", "car", "\xe9t\xe9", "猫 [1]")
    assert "'Car' and 'car' count as different classes" in dataset.left_out[0]


def test_lists_give_the_splits(tmp_path):
    write_listed(tmp_path, "", "{row}.png,{label}", "train", "train.csv")
    write_listed(tmp_path, "", "{row}.png,{label}", "test", "test.csv", count=3)
    assert str(load_dataset(tmp_path)) == "33 train, 3 validation, 3 test"
    write_listed(tmp_path / "b", "file,label,split", "{row}.png,{label},train")
    text = (tmp_path / "b/labels.csv").read_text("utf-8").replace("car,train", "car,valid", 2)
    (tmp_path / "b/labels.csv").write_text(text, "utf-8")
    assert str(load_dataset(tmp_path / "b")) == "34 train, 2 validation, no test split"


def test_what_a_list_and_its_folder_do_not_share_is_named(tmp_path):
    write_listed(tmp_path, "", "{row}.png,{label}")
    (tmp_path / "images/0.png").rename(tmp_path / "images/new.png")
    missing, unlisted = load_dataset(tmp_path).left_out
    assert missing.endswith("no such picture: 0.png") and unlisted.endswith(": images/new.png")


@pytest.mark.parametrize(
    ("header", "line", "cause"),
    [
        ("file,colour,shape", "{row}.png,{label},round", "Which column .* file, colour, shape"),
        ("0.png,dog", "{row}.png,{label}", "lists 0.png again"),
        ("file,label,split", "{row}.png,{label},fold 1", "Use train, val or test"),
        ("", "other/{row}.jpg,{label}", "gives no picture"),
    ],
)
def test_an_unclear_list_is_refused(tmp_path, header, line, cause):
    write_listed(tmp_path, header, line)
    with pytest.raises(InputError, match=cause):
        load_dataset(tmp_path, labels=tmp_path / "labels.csv")
