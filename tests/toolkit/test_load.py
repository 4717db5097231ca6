"""`ascend_mnist.load`, a kit's predict.py, and `predict` with your own model."""

import json
import shlex
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import PIL
import pytest
import tensorflow.compat.v1 as tf
from PIL import Image

import ascend_mnist
from ascend_mnist import InputError
from ascend_mnist.commands import kit_run
from tests.boards import edit_record, write_graph, write_picture
from tests.graphs import evaluate, load, weights
from tests.handwriting import photo, stroke
from tests.helpers import FROZEN, ROOT, call, doc_blocks, doc_commands
from tests.standins.acl_board import Board, assert_released, use_acl

CHIP = "Ascend310B4"
COLOURS = {"blue": (20, 30, 220), "green": (20, 220, 30), "红色": (220, 30, 20)}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def convert(tmp_path, monkeypatch):
    """Runs a kit's run.sh in this process, which from then on is a board."""
    monkeypatch.setenv("HOME", str(Board(tmp_path / "home").home))

    def on_board(folder="kit"):
        acl = use_acl(monkeypatch)
        with monkeypatch.context() as patch:
            patch.chdir(folder)
            assert kit_run.main([]) == 0
        return acl

    return on_board


@pytest.fixture(params=["cpu", CHIP])
def loaded(request, convert):
    """Writes a kit, and loads it on the computer or on the board."""

    def write_and_load(model="g.pb", **flags):
        ascend_mnist.kit(model, "kit", soc_version=CHIP, **flags)
        if request.param != "cpu":
            convert()
        model = ascend_mnist.load("kit")
        request.addfinalizer(model.close)
        assert model.device == request.param
        return model

    return write_and_load


def write_photos():
    for name, colour in COLOURS.items():
        Path("photos", name).mkdir(parents=True)
        Image.new("RGB", (40, 30), colour).save(f"photos/{name}/0.jpg")


def write_colour_classifier():
    """It takes BGR, so the class is the strongest channel."""
    write_photos()
    write_graph(lambda x: tf.nn.softmax(5 * tf.reduce_mean(x, [1, 2])), x=[None, 6, 8, 3])
    return {"source": "photos", "mean": 0, "std": 255, "bgr": True}


@pytest.mark.every_tensorflow
@pytest.mark.parametrize("dtype", ["float32", "uint8", "float16"])
@pytest.mark.parametrize("shape", [[None, 6, 8, 3], [2, 3, 6, 8]], ids=["NHWC", "NCHW"])
def test_every_form_of_a_picture_gets_the_kits_preparation(loaded, shape, dtype):
    write_graph(tf.negative, x=shape)
    pixels, mean = write_picture("a.png"), [100, 110, 120]
    model = loaded(source="a.png", mean=mean, std=60, bgr=True, dtype=dtype)
    scaled = (pixels[..., ::-1] - np.array(mean)) / 60
    expected = -scaled if shape[3] == 3 else -scaled.transpose(2, 0, 1)
    for picture in ("a.png", Path("a.png"), Image.open("a.png"), pixels, [pixels]):
        np.testing.assert_allclose(model(picture), [expected], atol=0.01)


def test_it_knows_its_classes_and_takes_any_batch_up_to_the_largest(loaded):
    model = loaded(**write_colour_classifier(), batch_size=[1, 4])
    assert model.class_names == list(COLOURS)
    assert [str(each) for each in (*model.inputs, *model.outputs)] == [
        "x (float32 [?, 6, 8, 3])",
        "y0 (float32 [?, 3])",
    ]
    pictures = [f"photos/{name}/0.jpg" for name in COLOURS]
    assert model(pictures).argmax(axis=1).tolist() == [0, 1, 2]
    assert model(pictures[2]).shape == (1, 3)
    with pytest.raises(InputError, match="at most 4"):
        model(pictures * 2)


@pytest.mark.every_tensorflow
def test_inputs_go_by_name_or_position_and_wrong_ones_are_refused(loaded):
    write_graph(
        lambda b, a: (b - tf.cast(a, tf.float32), tf.reduce_sum(a, 1)),
        b=[None, 2],
        a=("int32", [None, 2]),
    )
    a, b = np.array([[1, 2]]), np.array([[0.5, 0.25]])
    model = loaded(source={"a": a, "b": b})
    for difference, total in (model(a=a, b=b), model({"a": a, "b": b}), model(b, a)):
        assert (difference.tolist(), total.tolist()) == ([[-0.5, -1.75]], [3])
    for given, message in [
        ({"a": a}, "and got a"),
        ({"a": a, "b": b, "c": b}, "and got a, b, c"),
        ({"a": b, "b": b}, r"a \(int32 \[1, 2\]\), and got float64"),
        ({"a": a, "b": b.T}, r"got float64 \[2, 1\]"),
        ({"a": a << 40, "b": b}, "cannot hold"),
        ({"a": a, "b": "photo.jpg"}, "pictures as its --source"),
    ]:
        with pytest.raises(InputError, match=message):
            model(**given)


def test_an_array_that_is_neither_pixels_nor_the_input_is_refused(loaded):
    model = loaded(**write_colour_classifier())
    for array in (np.zeros((6, 8, 3)), np.zeros((1, 6, 8, 3), np.uint8)):
        with pytest.raises(InputError, match="For a picture, pass a path"):
            model(array)


@pytest.mark.slow
@pytest.mark.parametrize("through_a_file", [False, True])
def test_state_is_carried_from_call_to_call(loaded, through_a_file):
    keras = pytest.importorskip("keras", minversion="3")
    layers = [keras.Input(batch_shape=(1, 1, 3)), keras.layers.GRU(4, stateful=True)]
    original, frames = keras.Sequential(layers), 3 * weights(6, 1, 3)
    if through_a_file:
        ascend_mnist.fix(original, "g.pb")
    model = loaded("g.pb" if through_a_file else original, source=frames, count=4)
    expected = [np.array(original(frame[None])) for frame in frames]
    assert len(model.inputs) == len(model.outputs) == 1
    for _ in range(2):
        np.testing.assert_allclose([model(frame[None]) for frame in frames], expected, atol=1e-5)
        model.reset()


def test_pyacl_starts_once_for_all_models(convert):
    ascend_mnist.kit("g.pb", "kit", soc_version=CHIP, **write_colour_classifier())
    acl = convert()
    for _ in range(2):
        with ascend_mnist.load("kit") as first, ascend_mnist.load("kit") as second:
            assert [each("photos/green/0.jpg").argmax() for each in (first, second)] == [1, 1]
    with pytest.raises(InputError, match="closed"):
        first("photos/green/0.jpg")
    assert acl.status_calls.count("init") == 1
    assert_released(acl)


def test_the_om_of_an_earlier_kit_is_refused(convert):
    flags = {"soc_version": CHIP, "dtype": "uint8", **write_colour_classifier()}
    ascend_mnist.kit("g.pb", "old", **flags)
    convert("old")
    ascend_mnist.kit("g.pb", "kit", **{**flags, "bgr": False})
    with pytest.raises(InputError, match=r"no \.om yet"):
        ascend_mnist.load("kit", "npu")
    shutil.copytree("old/output", "kit/output")  # as after copying the new kit over the old
    with pytest.raises(InputError, match="from an earlier kit"):
        ascend_mnist.load("kit")


@pytest.mark.parametrize(
    "change", [{"inputs": 1}, {"batch_sizes": []}, {"picture_input": "z"}, {"preparation": None}]
)
def test_a_damaged_kit_is_named(change):
    ascend_mnist.kit("g.pb", "kit", soc_version=CHIP, **write_colour_classifier())
    edit_record("kit/kit.json", **change)
    with pytest.raises(InputError, match=r"kit\.json is damaged"):
        ascend_mnist.load("kit")


@pytest.mark.every_tensorflow
def test_a_kit_of_format_1_opens_and_is_replaced():
    shutil.copytree(ROOT / "tests/stored/kit-format-1", "kit")
    pixels = np.fromfile("kit/inputs/00001.bin", np.uint8).reshape(4, 6, 3)
    expected = np.fromfile("kit/expected/00001_output_0.bin", np.float32)
    np.testing.assert_allclose(ascend_mnist.load("kit")(pixels).ravel(), expected, atol=1e-5)
    call("compare", "kit/expected", "kit/float16", "--labels", "kit/inputs")
    ascend_mnist.kit("g.pb", "kit", soc_version=CHIP, **write_colour_classifier())
    assert not Path("kit/float16").exists()


def test_the_mnist_kit_reads_a_photo_of_handwriting(mnist):
    graph = ROOT / "tests/stored/format-2" / FROZEN
    call("kit", graph, "--soc_version", CHIP, "--output_dir", "kit", "--count", 10)
    digit = mnist.test.images[:1]
    photo(stroke(digit[0], (400, 300), 120), 0.8).save("seven.jpg")
    expected = evaluate(load(graph), {"x_img": digit / 255}, "prediction")
    assert ascend_mnist.load("kit")("seven.jpg").argmax() == expected.argmax()


def test_predict_takes_a_kit_or_your_own_graph():
    ascend_mnist.kit("g.pb", "kit", soc_version=CHIP, **write_colour_classifier())
    Path("names.txt").write_text("\n".join(COLOURS), encoding="utf-8")
    own = ["g.pb", "--mean", 0, "--std", 255, "--bgr", "--class_names", "names.txt"]
    for flags in (["kit"], ["kit/model.pb"], own):
        rows = json.loads(call("predict", "photos", "--json", "--top", 2, "--graph", *flags).stdout)
        assert [row["class"] for row in rows] == list(COLOURS)
        assert rows[0]["top"][1]["class"] == "green"
    assert "--mean 0 --std 255" in call("predict", "photos", "--graph", "g.pb", status=2).stderr
    assert "only --graph" in call("predict", "photos", "--graph", "kit", "--bgr", status=2).stderr


@pytest.mark.parametrize(("last", "line"), [(tf.sigmoid, "1 (88.1%)"), (tf.negative, None)])
def test_one_number_is_a_class_only_after_a_sigmoid(last, line):
    write_graph(lambda x: last(tf.reduce_mean(x, [1, 2])), x=[None, 6, 8, 1])
    Image.new("L", (9, 9), 2).save("a.png")
    result = call("predict", "a.png", "--graph", "g.pb", "--std", 1, status=0 if line else 2)
    assert result.stdout == f"a.png: {line}\n" if line else "not a score" in result.stderr


@pytest.mark.parametrize("batch", [None, 1])
def test_scores_with_no_batch_axis_are_still_one_for_each_class(batch):
    flags = write_colour_classifier()
    write_graph(lambda x: tf.nn.softmax(tf.squeeze(tf.reduce_mean(x, [1, 2]))), x=[batch, 6, 8, 3])
    assert ascend_mnist.kit("g.pb", "kit", soc_version=CHIP, **flags).accuracy == 1
    for model, names in ((["kit"], COLOURS), (["g.pb", "--std", 255], "210")):
        rows = json.loads(call("predict", "photos", "--json", "--graph", *model).stdout)
        assert [row["class"] for row in rows] == list(names)


def test_a_camera_gives_an_answer_for_each_frame(monkeypatch):
    ascend_mnist.kit("g.pb", "kit", soc_version=CHIP, **write_colour_classifier())
    frames = [(True, np.full((48, 64, 3), rgb[::-1], np.uint8)) for rgb in COLOURS.values()]
    camera = SimpleNamespace(read=iter([*frames, (False, None)]).__next__, release=frames.clear)
    monkeypatch.setitem(sys.modules, "cv2", SimpleNamespace(VideoCapture={2: camera}.get))
    lines = call("predict", "--graph", "kit", "--camera", 2).stdout.splitlines()
    assert [line.split()[2] for line in lines] == list(COLOURS)
    assert not frames
    monkeypatch.setitem(sys.modules, "cv2", None)
    assert "needs OpenCV" in call("predict", "--graph", "kit", "--camera", 2, status=2).stderr


@pytest.mark.slow
def test_the_manual_goes_from_a_keras_file_to_the_class_of_a_photo_on_a_board(tmp_path):
    keras = pytest.importorskip("keras", minversion="3")
    write_photos()
    Image.new("RGB", (640, 480), (200, 60, 40)).save("photo.jpg")
    layers = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(3, activation="softmax")]
    model = keras.Sequential([keras.Input((8, 8, 3)), *layers])
    model.set_weights([5 * np.eye(3)[::-1], np.zeros(3)])
    model.save("model.keras")
    board = Board(tmp_path, packages=(np, PIL))

    (_, _, *kit), run_sh, predict = map(shlex.split, doc_commands("docs/board.md")[:3])
    assert "Accuracy on the CPU: 100.00%" in call(*kit).stdout
    assert "\nPASS on" in board.run(*run_sh, fault="rounded").stdout
    confidence = float(model(np.full((1, 8, 8, 3), (200, 60, 40)) / 255)[0, 2])
    result = board.run(*predict)
    assert result.stdout.startswith(f"photo.jpg: 红色 ({int(100 * confidence)}.")
    assert f"model.om on {CHIP}" in result.stderr

    with_load, with_runner = doc_blocks("docs/board.md", "python")
    check = "import importlib.util; assert not importlib.util.find_spec('tensorflow')\n"
    env = {"PYTHONPATH": f"kit:{board.site_packages}"}
    assert board.run("python3", "-c", check + with_load, env=env).stdout == "红色\n"
    shutil.copy("kit/ascend_mnist/board/runner.py", ".")
    assert board.run("python3", "-c", with_runner, env=env).stdout == "0\n"
