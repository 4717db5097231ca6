"""The loader and its readers of files."""

import gzip
import hashlib
import io
import pickle
import struct
import sys
import tracemalloc
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from ascend_mnist.errors import InputError
from ascend_mnist.pictures.dataset import load_dataset, looks_like_handwriting
from ascend_mnist.pictures.formats import SPRITE_IMAGES, SPRITE_LABELS, write_sprite
from tests.helpers import reference, run

pytestmark = pytest.mark.every_tensorflow  # for the NumPy and Pillow that come with each
IMAGES = np.random.RandomState(0).randint(0, 256, (60, 28, 28), np.uint8)
LABELS = np.arange(60, dtype=np.uint8) % 10


def idx_bytes(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def write_idx(folder, images=IMAGES, labels=LABELS, spelling="-", suffix="", pack=bytes):
    for split, rows in (("train", slice(-10)), ("t10k", slice(-10, None))):
        for name, array in ((f"images{spelling}idx3", images), (f"labels{spelling}idx1", labels)):
            (folder / f"{split}-{name}-ubyte{suffix}").write_bytes(pack(idx_bytes(array[rows])))


def write_npz(folder, images=IMAGES, labels=LABELS, save=np.savez_compressed):
    rest, test = slice(-10), slice(-10, None)
    arrays = {"x_train": images[rest], "y_train": labels[rest]}
    save(folder / "mnist.npz", **arrays, x_test=images[test], y_test=labels[test])


def write_csv(folder, header=True, edit=str, encoding="utf-8", name="mnist_{}.csv"):
    table = np.column_stack([LABELS, IMAGES.reshape(60, -1)]).astype(str).tolist()
    names = [["label", *(f"pixel{i}" for i in range(784))]] if header else []
    for split, rows in (("train", table[:-10]), ("test", table[-10:])):
        text = "".join(",".join(row) + "\n" for row in names + rows)
        (folder / name.format(split)).write_bytes(edit(text).encode(encoding))


def each_line(edit):
    return lambda text: "\n".join(edit(line) for line in text.splitlines())


def in_alpha(colour):
    return lambda ink: Image.merge("LA", [Image.new("L", ink.size, colour), ink])


def resaved_sprite(convert):
    def write(folder):
        write_sprite(folder, IMAGES, LABELS)
        convert(Image.fromarray(IMAGES.reshape(60, -1))).save(folder / SPRITE_IMAGES)

    return write


def under_keys(images, labels):
    def write(folder):
        arrays = {}
        for split, rows in (("train", slice(-10)), ("test", slice(-10, None))):
            arrays[images.format(split)], arrays[labels.format(split)] = IMAGES[rows], LABELS[rows]
        np.savez(folder / "a.npz", **arrays)

    return write


def in_files(images, labels, save, splits=("train", "test")):
    def write(folder):
        for split, rows in zip(splits, (slice(-10), slice(-10, None))):
            for name, array in ((images, IMAGES[rows]), (labels, LABELS[rows])):
                path = folder / name.format(split, len(array))
                path.parent.mkdir(exist_ok=True)
                save(path, array)

    return write


def save_csv(path, array):
    np.savetxt(path, array.reshape(len(array), -1), "%d", ",")


def save_as_pandas(path, array):
    table = np.column_stack([np.arange(len(array)), array.reshape(len(array), -1)])
    header = "".join(f",{column}" for column in range(table.shape[1] - 1))
    np.savetxt(path, table, "%d", ",", header=header, comments="")


def save_idx(path, array):
    path.write_bytes(idx_bytes(array))


WRITERS = {
    "sprite": lambda folder: write_sprite(folder, IMAGES, LABELS),
    "gzipped idx": lambda folder: write_idx(folder, suffix=".gz", pack=gzip.compress),
    "npz": write_npz,
    "idx": write_idx,
    "idx with a dot": lambda folder: write_idx(folder, spelling="."),
    "idx that a browser unpacked": lambda folder: write_idx(folder, suffix=".gz"),
    "flat npz": lambda folder: write_npz(folder, IMAGES.reshape(60, -1), LABELS.astype(int)),
    **{
        f"{mode} sprite": resaved_sprite(lambda sprite, mode=mode: sprite.convert(mode))
        for mode in ("RGB", "RGBA", "P", "LA")
    },
    "16-bit sprite": resaved_sprite(lambda s: Image.fromarray(np.asarray(s, np.uint16) * 257)),
    "8 bits in a 16-bit sprite": resaved_sprite(lambda s: Image.fromarray(np.asarray(s, "u2"))),
    "black ink in alpha": resaved_sprite(in_alpha(0)),
    "white ink in alpha": resaved_sprite(in_alpha(255)),
    "npz from 0 to 1": lambda folder: write_npz(folder, IMAGES / 255),
    "npz in float16": lambda folder: write_npz(folder, (IMAGES / 255).astype("f2")),
    "npz of floats to 255": lambda folder: write_npz(folder, IMAGES.astype("f4"), LABELS * 1.0),
    "npz of 12 bits": lambda folder: write_npz(folder, np.rint(IMAGES / 255 * 4095).astype("u2")),
    "npz with channels first": lambda folder: write_npz(folder, IMAGES[:, None]),
    "npz with one-hot labels": lambda folder: write_npz(folder, labels=np.eye(10)[LABELS]),
    "npz in column order": lambda folder: write_npz(
        folder,
        save=lambda path, **x: np.savez(path, **{k: np.asfortranarray(v) for k, v in x.items()}),
    ),
    "csv": write_csv,
    "csv with no header": lambda folder: write_csv(folder, header=False),
    "csv from a spreadsheet": lambda folder: write_csv(
        folder,
        edit=lambda text: text.replace(",", ";").replace("\n", ";\r\n") + ";;;\r\n",
        encoding="utf-8-sig",
    ),
    "csv in quotes": lambda folder: write_csv(
        folder, edit=each_line(lambda line: '"' + line.replace(",", '","') + '"')
    ),
    "csv with the label last": lambda folder: write_csv(
        folder, edit=each_line(lambda line: ",".join(line.split(",", 1)[::-1]))
    ),
    "csv with pandas's numbers for names": lambda folder: write_csv(
        folder,
        edit=lambda text: (
            text.replace("label,", "").replace("pixel783", "783,784").replace("pixel", "")
        ),
    ),
    "csv with another name for its last column": lambda folder: write_csv(
        folder,
        edit=each_line(lambda line: ",".join(line.replace("label", "y").split(",", 1)[::-1])),
    ),
    "csv from np.savetxt": lambda folder: write_csv(
        folder, header=False, edit=lambda text: text.replace(",", ".000e+00,")
    ),
    "npz with values just past white": lambda folder: write_npz(
        folder, np.where(IMAGES == 255, 1.05, IMAGES / 255)
    ),
    "csv with pandas's index": lambda folder: write_csv(
        folder, edit=each_line(lambda line: ("," if "label" in line else "7,") + line)
    ),
    "npz with MedMNIST's keys": under_keys("{}_images", "{}_labels"),
    "npz with other keys": under_keys("{}X", "{}Y"),
    "npz with short keys": under_keys("x{}", "y{}"),
    "an npz for each split": lambda folder: [
        np.savez(folder / f"{split}-images.npz", images=IMAGES[rows], labels=LABELS[rows])
        for split, rows in (("training", slice(-10)), ("testing", slice(-10, None)))
    ],
    "an npz for each array": in_files("k49-{}-imgs.npz", "k49-{}-labels.npz", np.savez),
    "npy files": in_files("X_{}.npy", "y_{}.npy", np.save),
    "npy files in folders": in_files("{}/data.npy", "{}/labels.npy", np.save, ("训练", "测试")),
    "idx under other names": in_files("X_{}.bin", "y_{}.bin", save_idx),
    "labels in a second csv": in_files(
        "csv{}Images {}x784.csv", "csv{}Label {}x1.csv", save_csv, ("Train", "Test")
    ),
    "two csv files from pandas": in_files("{}_x.csv", "{}_y.csv", save_as_pandas),
    "csv with its columns reversed": lambda folder: write_csv(
        folder, edit=each_line(lambda line: ",".join(line.split(",")[::-1]))
    ),
    "csv with counts in its names": lambda folder: [
        write_csv(folder),
        (folder / "mnist_train.csv").rename(folder / "mnist_train_50.csv"),
        (folder / "mnist_test.csv").rename(folder / "mnist_test_10.csv"),
    ],
}
WITH_CHECKSUMS = list(WRITERS)[:3]


def splits_of(dataset):
    return dataset.validation, dataset.train, dataset.test


def assert_is_the_sample(dataset):
    splits = splits_of(dataset)
    assert dataset.class_names == tuple("0123456789")
    assert [len(split) for split in splits] == [5, 45, 10]
    assert np.array_equal(np.concatenate([split.images for split in splits])[..., 0], IMAGES)
    assert np.array_equal(np.concatenate([split.labels for split in splits]), LABELS)


def refusal(path):
    with pytest.raises(InputError) as caught:
        load_dataset(path)
    return str(caught.value)


def test_mnist_splits_three_ways(mnist):
    assert str(mnist) == "55,000 train, 5,000 validation, 10,000 test"
    assert mnist.validation.labels[:5].tolist() == [5, 0, 4, 1, 9]
    assert mnist.test.labels[:5].tolist() == [7, 2, 1, 0, 4]


def test_the_sprite_holds_the_original_files(mnist):
    assert load_dataset(reference("mnist")).checksum() == mnist.checksum()


def test_the_sprite_can_be_built_again(tmp_path):
    write_idx(tmp_path)
    run(sys.executable, "-m", "scripts.build_sprite", tmp_path, tmp_path / "sprite")
    assert_is_the_sample(load_dataset(tmp_path / "sprite"))


def test_the_tensorflow_js_pair_keeps_the_official_test_set(mnist, tmp_path):
    images = np.concatenate([mnist.train.images, mnist.test.images]).reshape(-1, 784)
    labels = np.eye(10, dtype=np.uint8)[np.concatenate([mnist.train.labels, mnist.test.labels])]
    published = "54dbbc2cab00508c5ade36a807f48bc83d0ee3285bbeb8ae25377aaa12b2250c"
    assert hashlib.sha256(labels.tobytes()).hexdigest() == published
    Image.fromarray(images).save(tmp_path / SPRITE_IMAGES, compress_level=0)
    (tmp_path / SPRITE_LABELS).write_bytes(labels.tobytes())
    dataset = load_dataset(tmp_path)
    assert str(dataset) == "50,000 train, 5,000 validation, 10,000 test"
    assert np.array_equal(dataset.test.images, mnist.test.images)


@pytest.mark.parametrize("form", WRITERS)
def test_every_form_gives_the_same_data(tmp_path, form):
    WRITERS[form](tmp_path)
    dataset = load_dataset(tmp_path)
    assert_is_the_sample(dataset)
    assert not dataset.left_out


@pytest.mark.parametrize(
    "form", ["sprite", "idx", "npz", "csv", "npy files", "labels in a second csv"]
)
def test_the_training_file_can_be_named_directly(tmp_path, form):
    WRITERS[form](tmp_path)
    assert_is_the_sample(load_dataset(max(tmp_path.iterdir(), key=lambda p: p.stat().st_size)))


@pytest.mark.parametrize("name", ["valid", "val", "Validation", "dev", "eval", "验证集"])
def test_a_validation_split_is_not_dropped_and_no_test_split_is_made_up(tmp_path, name):
    in_files("x_{}.npy", "y_{}.npy", np.save, ("train", name))(tmp_path)
    dataset = load_dataset(tmp_path)
    assert str(dataset) == "50 train, 10 validation, no test split"
    assert not dataset.has_test and np.array_equal(dataset.test.images[..., 0], IMAGES[-10:])


def test_unused_arrays_and_files_are_named(tmp_path):
    np.savez(tmp_path / "a.npz", x_train=IMAGES, y_train=LABELS, x_test=IMAGES, extra=IMAGES)
    (tmp_path / "notes.txt").write_text("a,b")
    assert load_dataset(tmp_path).left_out == [
        "Left out 2 array(s): x_test, extra",
        "Left out 1 other file(s): notes.txt",
    ]
    write_csv(tmp_path)
    (tmp_path / "mnist_test.csv").rename(tmp_path / "fashion_test.csv")
    assert "fashion_test.csv" in load_dataset(tmp_path / "mnist_train.csv").left_out[0]


def test_labels_can_be_given_in_any_file(tmp_path):
    np.save(tmp_path / "digits.npy", IMAGES)
    rows = "".join(f"{row + 1};{label}\n" for row, label in enumerate(LABELS))
    (tmp_path / "answers.txt").write_text(f"id;digit\n{rows}")
    assert "--labels FILE" in refusal(tmp_path)
    assert_is_the_sample(load_dataset(tmp_path, labels=tmp_path / "answers.txt"))


@pytest.mark.parametrize("grain", [0, 30])
def test_an_unnamed_label_in_the_last_column_is_asked_about(mnist, tmp_path, grain):
    rows = mnist.validation[:120]
    pixels = np.maximum(
        rows.images.reshape(120, -1), np.random.RandomState(0).rand(120, 784) * grain
    )
    save_csv(tmp_path / "a.csv", np.column_stack([pixels, rows.labels]))
    assert "--labels last     10 different" in refusal(tmp_path)
    assert np.array_equal(load_dataset(tmp_path, labels="last").test.labels, rows.labels[-20:])


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("a.zip", b"PK", "Unpack it"),
        ("a.tar.gz", gzip.compress(b"a"), "Unpack it"),
        ("mnist.pkl.gz", gzip.compress(b"a"), "is a pickle"),
        ("data_batch_1", pickle.dumps({}, 2), "is a pickle"),
        ("train_32x32.mat", b"MATLAB", "scipy.io.loadmat"),
    ],
    ids=["zip", "tar", "pickle", "cifar", "mat"],
)
def test_another_format_is_named_with_the_way_on(tmp_path, name, content, advice):
    (tmp_path / name).write_bytes(content)
    assert advice in refusal(tmp_path) and advice in refusal(tmp_path / name)


def test_a_mask_of_zeros_and_ones_is_black_and_white(tmp_path):
    write_npz(tmp_path, IMAGES // 128)
    assert np.array_equal(load_dataset(tmp_path).test.images[..., 0], IMAGES[-10:] // 128 * 255)


def test_white_is_found_even_if_the_first_images_are_dark(tmp_path):
    write_npz(tmp_path, np.concatenate([IMAGES[:5] % 2, IMAGES[5:]]))
    assert np.array_equal(load_dataset(tmp_path).validation.images[..., 0], IMAGES[:5] % 2)


def test_a_split_without_the_brightest_pixel_has_the_scale_of_the_others(tmp_path):
    images = IMAGES.astype("u2")
    images[0, 0, 0] = 1000
    write_npz(tmp_path, images)
    dataset = load_dataset(tmp_path)
    assert dataset.preparation.white == 1023
    assert np.array_equal(dataset.test.images[..., 0], IMAGES[-10:] // 4)


@pytest.mark.parametrize(("train", "test"), [(1, 1 / 255), (1 / 255, 1), (16, 1), (1, 257)])
def test_splits_on_different_scales_are_refused(tmp_path, train, test):
    write_npz(tmp_path, IMAGES * np.repeat([train, test], [50, 10])[:, None, None])
    assert "different scales" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("shape", "classes"), [((20, 300, 300), 2), ((10_001, 16, 16), 10_001)], ids=["side", "classes"]
)
def test_every_limit_comes_before_any_decoding(tmp_path, monkeypatch, shape, classes):
    np.savez(tmp_path / "a", x_train=np.zeros(shape, "u1"), y_train=np.arange(shape[0]) % classes)
    monkeypatch.delattr("ascend_mnist.pictures.arrays.load_images")
    assert "the limit is" in refusal(tmp_path)


def test_kaggles_test_file_has_no_labels_so_test_rows_are_held_out(tmp_path):
    write_csv(tmp_path, name="{}.csv")
    test = tmp_path / "test.csv"
    test.write_text(each_line(lambda line: line.split(",", 1)[1])(test.read_text()))
    (tmp_path / "sample_submission.csv").write_text("ImageId,Label\n1,0\n")
    assert np.array_equal(load_dataset(tmp_path).test.images[..., 0], IMAGES[42:50])
    assert "has no labels" in refusal(test)


def test_a_title_above_a_csv_is_named(tmp_path):
    write_csv(tmp_path, edit=lambda text: "Digits" + "," * 784 + "\n" + text)
    assert "starts with 'Digits'" in refusal(tmp_path / "mnist_train.csv")


def test_colour_as_cifar_has_it(tmp_path):
    images = np.random.RandomState(1).randint(0, 256, (60, 32, 24, 3), np.uint8)
    write_npz(tmp_path, images, LABELS[:, None] % 3)
    dataset = load_dataset(tmp_path)
    assert (dataset.image_shape, dataset.class_names) == ((32, 24, 3), ("0", "1", "2"))
    assert np.array_equal(dataset.test.images, images[-10:])
    smaller = load_dataset(tmp_path, (16, 24)).test.images
    expected = Image.fromarray(images[-1]).resize((24, 16), Image.Resampling.BILINEAR)
    assert np.array_equal(smaller[-1], expected)


def test_emnists_letters_come_out_upright_and_named(tmp_path):
    write_idx(tmp_path, IMAGES.transpose(0, 2, 1), np.arange(60, dtype=np.uint8) % 26 + 1)
    for file in list(tmp_path.iterdir()):
        file.rename(tmp_path / f"emnist-letters-{file.name.replace('t10k', 'test')}")
    assert load_dataset(tmp_path).class_names == tuple(str(n) for n in range(1, 27))
    mapping = "".join(f"{n} {64 + n} {96 + n}\n" for n in range(1, 27))
    (tmp_path / "emnist-letters-mapping.txt").write_text(mapping)
    dataset = load_dataset(tmp_path)
    assert "".join(dataset.class_names[label] for label in dataset.test.labels) == "YZABCDEFGH"
    assert np.array_equal(dataset.test.images[..., 0], IMAGES[-10:])


def test_a_trained_models_classes_keep_their_places(tmp_path):
    labels = np.where(LABELS % 2, 3, 8)
    write_npz(tmp_path, labels=labels)
    assert load_dataset(tmp_path).class_names == ("3", "8")
    assert set(load_dataset(tmp_path, class_names="0123456789").test.labels) == {3, 8}


def test_only_centred_strokes_on_black_are_handwriting(mnist):
    digits = mnist.validation.images[:500]
    bold = np.maximum(digits, np.roll(digits, (1, 1), (1, 2)))
    assert mnist.is_handwriting and looks_like_handwriting(bold)
    filled = np.pad(np.full((9, 18, 14, 1), 200, np.uint8), [(0, 0), (5, 5), (7, 7), (0, 0)])
    for other in (255 - digits, filled, IMAGES[..., None], np.roll(digits, 6, 2), digits[:, 4:]):
        assert not looks_like_handwriting(other)


def test_rows_stored_class_by_class_reach_every_split(mnist, tmp_path):
    rows = mnist.test[np.argsort(mnist.test.labels[:3000])]
    write_sprite(tmp_path, rows.images, rows.labels)
    assert all(len(set(split.labels)) == 10 for split in splits_of(load_dataset(tmp_path)))


@pytest.mark.parametrize("form", WITH_CHECKSUMS)
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: b"<!DOCTYPE html><title>404</title>", "HTML page"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (lambda content: content[: len(content) // 2], "cut short"),
        (lambda content: b"", "cut short"),
    ],
)
def test_a_bad_download_is_refused_by_name(tmp_path, form, damage, cause):
    WRITERS[form](tmp_path)
    path = max(tmp_path.iterdir(), key=lambda path: path.stat().st_size)
    path.write_bytes(damage(path.read_bytes()))
    assert str(path) in refusal(tmp_path)
    assert cause in refusal(tmp_path)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda f: write_sprite(f, IMAGES[:50], LABELS), "50 images, but .* 60 labels"),
        (lambda f: write_idx(f, IMAGES[5:]), "45 images, but .* 50 labels"),
        (lambda f: write_npz(f, labels=np.append(LABELS[1:], 12)), "has the label 12, which no"),
        (lambda f: write_npz(f, labels=LABELS / 4), "'0.25' is not an integer"),
        (lambda f: write_csv(f, edit=lambda t: t.replace("\n3,", "\nn/a,", 1)), "'n/a' is not an"),
        (lambda f: write_npz(f, labels=np.arange(60)), "No two images"),
        (lambda f: write_npz(f, labels=LABELS * 0), "number of classes in .* is 1"),
        (lambda f: write_npz(f, labels=np.ones((60, 3))), "not one-hot"),
        (lambda f: write_idx(f, IMAGES[:, :8]), "8x28, and the limit is 16 .* --image_size"),
        (lambda f: write_npz(f, IMAGES / 127.5 - 1), "pixel value -1. .* before you standardise"),
        (lambda f: write_npz(f, IMAGES * np.nan), "pixel value nan"),
        (lambda f: write_npz(f, IMAGES * 0), "are blank"),
        (lambda f: write_npz(f, IMAGES / 100), "blank, or nearly so"),
        (lambda f: write_npz(f, np.zeros((60, 3072))), r"shape \[3072\]"),
        (lambda f: write_csv(f, edit=lambda text: text[:-50]), "line 51 has .* values"),
        (lambda f: [write_npz(f), np.savez(f / "b.npz")], "(?s)several datasets.*b.npz.*mnist.npz"),
        (lambda f: write_npz(f, labels=LABELS.astype(object)), "NumPy file of numbers"),
        (lambda f: np.savez(f / "a.npz", x=IMAGES), "has no labels"),
        (lambda f: np.savez(f / "a.npz", a=IMAGES), r"no training images.* a \[60, 28, 28\]"),
        (lambda f: write_sprite(f, IMAGES[:5], LABELS[:5] % 2), "too few images"),
        (lambda f: None, "holds no dataset"),
    ],
)
def test_unusable_data_is_refused_with_the_cause(tmp_path, write, cause):
    write(tmp_path)
    with pytest.raises(InputError, match=cause):
        load_dataset(tmp_path)


def test_the_limit_is_read_from_the_header(tmp_path):
    write_idx(tmp_path)
    (tmp_path / "train-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, 10**9, 28, 28))
    assert "the limit is 2,000,000" in refusal(tmp_path)

    (tmp_path / "train-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, 10**6, 99, 99))
    assert "9.8 GB of pixels, and the limit is 4 GB" in refusal(tmp_path)

    write_sprite(tmp_path, IMAGES, LABELS)
    png = bytearray((tmp_path / SPRITE_IMAGES).read_bytes())
    png[20:24] = struct.pack(">I", 10**9)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / SPRITE_IMAGES).write_bytes(png)
    assert "the limit is 2,000,000" in refusal(tmp_path)


@pytest.mark.parametrize("form", ["idx", "npz"])
def test_loading_takes_little_more_memory_than_the_pixels(mnist, tmp_path, form):
    images, labels = mnist.train.images[..., 0], mnist.train.labels
    if form == "idx":
        write_idx(tmp_path, images, labels)
    else:
        write_npz(tmp_path, images, labels, np.savez)
    tracemalloc.start()
    load_dataset(tmp_path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.5 * mnist.train.images.nbytes


@settings(max_examples=150)
@given(form=st.sampled_from([*WITH_CHECKSUMS, "idx"]), data=st.data())
def test_damage_anywhere_is_refused_or_harmless(tmp_path_factory, form, data):
    folder = tmp_path_factory.mktemp("fuzz")
    WRITERS[form](folder)
    path = data.draw(st.sampled_from(sorted(folder.iterdir())))
    content = io.BytesIO(path.read_bytes())
    last = path.stat().st_size - 1
    if form == "idx":  # which has no checksum, so only its header can be known to be damaged
        last = 7 if "labels" in path.name else 15
    near_an_end = st.integers(0, min(last, 200)) | st.integers(max(0, last - 200), last)
    position = data.draw(near_an_end | st.integers(0, last))
    if data.draw(st.booleans()):
        content.truncate(position)
    else:
        content.getbuffer()[position] ^= data.draw(st.integers(1, 255))
    path.write_bytes(content.getvalue())
    try:
        assert_is_the_sample(load_dataset(folder))
    except InputError as error:
        assert str(folder) in str(error)
