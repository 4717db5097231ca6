"""What bins and kit read: the pixels and class numbers that Keras gives, and samples."""

import numpy as np
import pytest
from PIL import Image

from ascend_mnist.board.sources import open_source, open_test_split
from ascend_mnist.errors import InputError
from ascend_mnist.pictures.preparation import Preparation
from ascend_mnist.tensors import TensorSpec

INPUT = [TensorSpec("x", "float32", (None, 16, 16, 1))]


def write(top, folders, count=3):
    """The pictures of each folder have one shade, which is returned."""
    shades = {folder: 10 + 9 * index for index, folder in enumerate(folders)}
    for folder, shade in shades.items():
        (top / folder).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            Image.new("L", (16, 16), shade).save(top / folder / f"{index}.png")
    return shades


def shades_of(source):
    return source.values[0][:][:, 0, 0, 0].tolist()


def varied_pictures(random):
    def noise(*channels, dtype=np.uint8):
        size = (*random.randint(5, 90, 2), *channels)
        return Image.fromarray(random.randint(0, np.iinfo(dtype).max + 1, size).astype(dtype))

    ramp = Image.fromarray(random.randint(0, 256, (3, 3, 3)).astype(np.uint8))
    return {
        "rgb.png": noise(3),
        "grey.png": noise(),
        "clear.png": noise(4),
        "palette.png": noise(3).quantize(64),
        "deep.png": noise(dtype=np.uint16),
        "dark and deep.png": Image.fromarray(np.full((9, 9), 4000, np.uint16)),
        "photo.jpg": ramp.resize((640, 480), Image.Resampling.BICUBIC),
    }


@pytest.mark.parametrize(
    ("channels", "flags", "options"),
    [
        (3, {}, {}),
        (1, {}, {"color_mode": "grayscale"}),
        (3, {"resize": "nearest"}, {"interpolation": "nearest"}),
        (3, {"fit": "crop"}, {"crop_to_aspect_ratio": True}),
        (3, {"fit": "letterbox"}, {"pad_to_aspect_ratio": True}),
    ],
)
def test_pixels_and_class_numbers_are_those_of_keras(tmp_path, channels, flags, options):
    keras = pytest.importorskip("keras", minversion="3")
    random = np.random.RandomState(0)
    for folder in ("1", "10", "2/nested", "Zebra", "apple", "猫"):
        (tmp_path / folder).mkdir(parents=True)
        for name, picture in varied_pictures(random).items():
            picture.save(tmp_path / folder / name)
    (tmp_path / "empty").mkdir()
    Image.new("L", (9, 9)).save(tmp_path / "in no class.png")

    theirs = keras.utils.image_dataset_from_directory(
        tmp_path, image_size=(24, 40), shuffle=False, batch_size=99, verbose=False, **options
    )
    images, labels = next(theirs.as_numpy_iterator())
    ours = open_source(tmp_path, [TensorSpec("x", "float32", (None, 24, 40, channels))], **flags)
    assert [str(tmp_path / name) for name in ours.pictures] == theirs.file_paths
    assert (ours.labels, ours.class_names) == (labels.tolist(), theirs.class_names)
    assert "in no class.png" in ours.left_out[0]
    errors = np.abs(ours.values[0][:] - images.astype(float))
    is_jpeg = np.char.endswith(ours.pictures, "jpg")
    # Keras does not round its pixels, and libpng rounds grey down.
    assert errors[~is_jpeg].max() <= (0.501 if channels == 3 else 1.501)
    assert errors[is_jpeg].mean() < 1.5  # TensorFlow decodes JPEG by a less exact method


@pytest.mark.parametrize(
    "folders",
    [
        ["训练集/a", "训练集/b", "测试集/a", "测试集/b"],
        ["training_set/a", "training_set/b", "test_set/b"],
        ["a/train", "a/test", "b/train", "b/test"],
        ["unpacked/a", "unpacked/b"],
    ],
)
def test_splits_are_not_classes(tmp_path, folders):
    shades = write(tmp_path, folders)
    source = open_source(tmp_path, INPUT)
    assert source.class_names == ["a", "b"]
    classes = {shade: int("b" in folder.split("/")) for folder, shade in shades.items()}
    assert source.labels == [classes[shade] for shade in shades_of(source)]
    assert len(source.labels) == 3 * len(folders)


def test_a_models_own_class_names_number_the_folders(tmp_path):
    write(tmp_path, ["a", "b"], 1)
    assert open_source(tmp_path, INPUT, ["c", "b", "a"]).labels == [2, 1]
    source = open_source(tmp_path, INPUT, ["c", "a"])
    assert (source.labels, len(source.pictures)) == ([], 2)
    assert "no class called b" in source.left_out[0]


@pytest.mark.parametrize(("labels", "numbers"), [(("7", "3"), [7, 3]), (("dog", "cat"), [1, 0])])
def test_a_list_gives_class_numbers_or_names(tmp_path, labels, numbers):
    write(tmp_path / "data", ["."], 2)
    (tmp_path / "list.txt").write_text("0.png {}\n1.png {}\n".format(*labels))
    assert "list.txt" in open_source(tmp_path, INPUT).left_out[0]
    assert open_source(tmp_path / "data", INPUT, labels=tmp_path / "list.txt").labels == numbers


def test_a_sample_takes_from_every_class_and_decodes_nothing_else(tmp_path):
    shades = write(tmp_path, "abc", 9)
    (tmp_path / "a/5.png").write_text("damaged")
    sample = open_source(tmp_path, INPUT).sample(7)
    assert sample.labels == [0, 0, 0, 1, 1, 2, 2]
    assert shades_of(sample) == [shades[name[0]] for name in sample.pictures]
    with pytest.raises(InputError, match=r"5\.png"):
        shades_of(open_source(tmp_path, INPUT))


@pytest.mark.parametrize(("labels", "rows"), [("000011", [0, 1, 4]), ("001011", [0, 1, 2])])
def test_a_sample_of_arrays_has_every_class(tmp_path, labels, rows):
    np.savez(tmp_path / "a", x=np.arange(6), labels=list(map(int, labels)), extra=0)
    source = open_source(tmp_path / "a.npz", INPUT)
    assert source.sample(3).values[0].tolist() == rows
    assert source.left_out[0].endswith(": extra")


@pytest.mark.parametrize(
    ("white", "stored", "seen"), [(1, np.uint8(1), 255), (4095, np.uint16(800), 50)]
)
def test_new_data_has_the_scale_that_the_model_was_trained_on(tmp_path, white, stored, seen):
    Image.fromarray(np.full((16, 16), stored)).save(tmp_path / "a.png")
    np.save(tmp_path / "a.npy", np.full((1, 16, 16, 1), stored))
    for name in ("a.png", "a.npy"):
        source = open_source(tmp_path / name, INPUT, (), Preparation(16, 16, 1, white=white))
        assert shades_of(source) == [seen]


def test_data_is_numbered_as_a_source_is(tmp_path):
    write(tmp_path, [f"{split}/{name}" for split in ("train", "test") for name in (2, 10)], 6)
    (tmp_path / "train/1").mkdir()
    source = open_test_split(tmp_path / "own.pb", tmp_path, INPUT)
    assert source.class_names == ["1", "10", "2"]
    assert set(zip(shades_of(source), source.labels)) == {(28, 2), (37, 1)}
    assert source.preparation.resize == "bilinear"
