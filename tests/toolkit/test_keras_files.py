"""Keras files as people saved them through the years, and files that must not be trusted."""

import collections
import importlib
import json
import shutil
import sys
import zipfile

import h5py
import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import reference
from tests.model_files import (
    GENERATIONS,
    HAS_KERAS_3,
    assert_close,
    fixed,
    keras_of,
    needs_keras_3,
    refusal,
    save_keras,
    values,
    with_seeded_weights,
)

X = values(2, 5, 3)
LIVE_CALL = 'ascend_mnist.fix(model, "model.pb")'


def small_model(generation, layer=None):
    keras = keras_of(generation)
    first = layer(keras.layers) if layer else keras.layers.Dense(4, name="first")
    x = keras.Input((5, 3), name="x")
    return with_seeded_weights(keras.Model(x, keras.layers.Dense(2, name="y")(first(x))))


def edit(path, change, **attributes):
    """Calls `change` with the stored config's list of layers."""

    def changed(text):
        config = json.loads(text)
        change(config["config"]["layers"])
        return json.dumps(config)

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            entries = {name: archive.read(name) for name in archive.namelist()}
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in entries.items():
                archive.writestr(name, changed(content) if name == "config.json" else content)
        return path
    with h5py.File(str(path), "r+") as file:
        attributes["model_config"] = changed(file.attrs["model_config"])
        file.attrs.update({key: np.bytes_(value) for key, value in attributes.items()})
    return path


def with_arguments(path, index=1, **arguments):
    return edit(path, lambda layers: layers[index]["config"].update(arguments))


def with_layer(folder, class_name, arguments, **attributes):
    layer = {"class_name": class_name, "config": {"name": "first", **arguments}}
    path = save_keras(small_model(2), folder, "h5")
    return edit(path, lambda layers: layers[1].update(layer), **attributes)


@pytest.mark.every_tensorflow
@pytest.mark.parametrize("name", ["net[1].json", "net[1]_weights.h5"])
def test_weights_beside_a_json(tmp_path, name):
    model = small_model(2)
    save_keras(model, tmp_path, "json").rename(tmp_path / "net[1].json")
    (tmp_path / "model.h5").rename(tmp_path / "net[1]_weights.h5")
    (tmp_path / "other.json").write_text(small_model(2, lambda L: L.ReLU()).to_json())
    graph = fixed(tmp_path / name, tmp_path)
    assert "net[1].json. Weights:" in graph.printed
    assert_close(graph(X), model.predict_on_batch(X))


def test_weights_alone_are_refused(tmp_path):
    save_keras(small_model(2), tmp_path, "json").unlink()
    assert "holds weights, but no model" in refusal(tmp_path / "model.h5", tmp_path)


def test_a_file_is_known_by_its_content(tmp_path):
    model = small_model(3)
    path = save_keras(model, tmp_path, "keras").rename(tmp_path / "best.model")
    assert_close(fixed(path, tmp_path)(X), model(X))
    path.write_bytes(path.read_bytes()[:2000])
    assert "damaged or cut short" in refusal(path, tmp_path)


@pytest.mark.parametrize(("generation", "form"), [(2, "h5"), (3, "h5"), (3, "keras"), (3, "json")])
def test_outputs_in_an_ordered_dictionary(tmp_path, generation, form):
    keras = keras_of(generation)
    x = keras.Input((5, 3), name="x")
    outputs = {name: keras.layers.Dense(2, name=name)(x) for name in ("zeta", "alpha")}
    model = with_seeded_weights(keras.Model(x, collections.OrderedDict(outputs)))
    found = fixed(save_keras(model, tmp_path, form), tmp_path).run({"x": X}, outputs)
    for name, value in zip(outputs, found):
        kernel, bias = model.get_layer(name).get_weights()
        assert_close(value, X @ kernel + bias)


def test_a_sequential_of_2017(tmp_path):
    """Its config is a bare list with no InputLayer, and its GRU has no reset_after."""
    keras = keras_of(2)
    model = keras.Sequential([keras.layers.GRU(4, reset_after=False, input_shape=(5, 3))])
    path = save_keras(with_seeded_weights(model), tmp_path, "h5")
    layers = json.loads(model.to_json())["config"]["layers"][1:]
    del layers[0]["config"]["reset_after"]
    with h5py.File(path, "r+") as file:
        file.attrs["model_config"] = json.dumps({"class_name": "Sequential", "config": layers})
        file.attrs["keras_version"] = "2.0.8"
    graph = fixed(path, tmp_path)
    assert list(graph.inputs.values()) == [[-1, 5, 3]]
    assert_close(graph(X), model(X))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_layer_that_was_trained_with_cudnn(tmp_path, kind):
    layers = importlib.import_module("tf_keras.api._v1.keras.layers")
    path = save_keras(small_model(2, lambda L: getattr(layers, f"CuDNN{kind}")(4)), tmp_path, "h5")
    plain = small_model(2, lambda L: getattr(L, kind)(4))
    plain.load_weights(path)
    assert_close(fixed(path, tmp_path)(X), plain(X))


def test_the_activation_of_the_first_mobilenet(tmp_path):
    model = small_model(2, lambda L: L.Activation(tf.nn.relu6))
    assert_close(fixed(save_keras(model, tmp_path, "h5"), tmp_path)(9 * X), model(9 * X))


def test_nested_models_and_tensorflow_ops_as_layers(tmp_path):
    keras = keras_of(2)
    x = keras.Input((5, 3))
    model = with_seeded_weights(keras.Model(x, 2 * small_model(2)(x)[:, ::2] + 1))
    assert_close(fixed(save_keras(model, tmp_path, "h5"), tmp_path)(X), model(X))


@needs_keras_3
def test_keras_3s_own_ops_in_an_h5(tmp_path):
    keras = keras_of(3)
    x = keras.Input((5, 3))
    y = keras.layers.Subtract()([keras.layers.Dense(3)(x / 127.5 - 1), keras.ops.sigmoid(x)])
    model = with_seeded_weights(keras.Model(x, keras.ops.sum(y, axis=1)))
    assert_close(fixed(save_keras(model, tmp_path, "h5"), tmp_path)(X), model(X))


@needs_keras_3
def test_resnets_preprocessing_in_a_keras_3_h5(tmp_path):
    keras = keras_of(3)
    x = keras.Input((5, 3))
    model = keras.Model(x, keras.applications.resnet50.preprocess_input(x)[:, 1::2])
    assert_close(fixed(save_keras(model, tmp_path, "h5"), tmp_path)(X), model(X))


@needs_keras_3
def test_keras_3s_own_int8_file(tmp_path):
    model = small_model(3)
    model.quantize("int8")
    assert_close(fixed(save_keras(model, tmp_path, "keras"), tmp_path)(X), model(X))


def masked_model(layer, mask_zero):
    keras = keras_of(2)
    ids = keras.Input((4,), dtype="int32")
    hidden = layer(keras.layers, keras.layers.Embedding(9, 4, mask_zero=mask_zero)(ids))
    return with_seeded_weights(keras.Model(ids, keras.layers.GlobalAveragePooling1D()(hidden)))


@pytest.mark.parametrize(
    ("version", "layer"),
    [
        ("2.2.4-tf", lambda L, x: L.ReLU()(x)),
        ("2.6.0", lambda L, x: L.MultiHeadAttention(2, 2)(x, value=x)),
    ],
)
def test_a_layer_that_dropped_masks_when_it_was_saved_still_does(tmp_path, version, layer):
    ids, model = np.int32([[3, 5, 0, 0]]), masked_model(layer, True)
    path = save_keras(model, tmp_path, "h5")
    assert_close(fixed(path, tmp_path)(ids), model(ids))
    edit(path, list, keras_version=version)
    assert_close(fixed(path, tmp_path)(ids), masked_model(layer, False)(ids))


def test_a_mask_whose_use_the_version_does_not_show_is_refused(tmp_path):
    def saved(mask_zero):
        model = masked_model(lambda L, x: L.ReLU()(x), mask_zero)
        return edit(save_keras(model, tmp_path, "h5"), list, keras_version="2.5.0")

    fixed(saved(mask_zero=False), tmp_path)
    assert "the TensorFlow that has Keras 2.5.0" in refusal(saved(mask_zero=True), tmp_path)


@pytest.mark.parametrize("name", ["", "model.json"])
@pytest.mark.parametrize(
    ("topology", "advice"),
    [({"class_name": "Sequential"}, "tensorflowjs_converter"), ({"node": []}, "it was made from")],
)
def test_a_tensorflow_js_model_is_named(tmp_path, name, topology, advice):
    model = {"modelTopology": topology, "weightsManifest": []}
    (tmp_path / "model.json").write_text(json.dumps(model))
    message = refusal(tmp_path / name, tmp_path)
    assert "is a TensorFlow.js model" in message
    assert advice in message


@pytest.mark.parametrize("form", ["h5", "keras", "saved"])
@pytest.mark.parametrize("as_dictionary", [False, True])
@pytest.mark.parametrize("generation", GENERATIONS)
def test_inputs_keep_their_names_and_their_order(tmp_path, generation, as_dictionary, form):
    keras = keras_of(generation)
    inputs = {name: keras.Input((1,), name=name) for name in ("price", "discount")}
    net = keras.layers.Subtract()([inputs["price"], inputs["discount"]])
    model = keras.Model(inputs if as_dictionary else list(inputs.values()), net)
    if (generation, form) == (2, "saved"):
        model.save(str(tmp_path / "model.saved"))  # which writes Keras's metadata too
    else:
        save_keras(model, tmp_path, form)
    graph = fixed(tmp_path / f"model.{form}", tmp_path)
    is_sorted = as_dictionary and form == "saved" and generation == 3  # its file records no order
    assert list(graph.inputs) == (sorted(inputs) if is_sorted else list(inputs))
    assert_close(graph.run({"price": [[10]], "discount": [[1]]}, graph.outputs)[0], [[9]])


def test_an_initialiser_of_keras_3_4(tmp_path):
    model = small_model(3)
    old = {"module": "keras.initializers", "class_name": "OrthogonalInitializer", "config": {}}
    path = save_keras(model, tmp_path, "keras")
    with_arguments(path, kernel_initializer={**old, "registered_name": None})
    assert_close(fixed(path, tmp_path)(X), model(X))


@pytest.mark.parametrize(
    ("generation", "penalty"), [(2, "my_function"), (3, {"class_name": "Penalty", "config": {}})]
)
def test_a_users_own_initialiser_is_not_needed(tmp_path, generation, penalty):
    model = small_model(generation)
    own = {"class_name": "Mine", "config": {"gain": 2}}
    path = save_keras(model, tmp_path, "h5")
    with_arguments(path, kernel_initializer=own, bias_regularizer=penalty)
    assert_close(fixed(path, tmp_path)(X), model(X))


@needs_keras_3
def test_keras_2_is_asked_for_where_it_is_missing(tmp_path, monkeypatch):
    path = save_keras(small_model(2), tmp_path, "h5")
    monkeypatch.setitem(sys.modules, "tf_keras", None)
    assert 'pip install "tf-keras==2.' in refusal(path, tmp_path)


@pytest.mark.every_tensorflow
@pytest.mark.skipif(HAS_KERAS_3, reason="this TensorFlow has Keras 3")
def test_keras_3_is_asked_for_where_it_is_missing(tmp_path):
    path = edit(save_keras(small_model(2), tmp_path, "h5"), list, keras_version="3.4.1")
    assert "pip install tensorflow" in refusal(path, tmp_path)


@pytest.mark.parametrize(
    ("writer", "class_name", "arguments", "advice"),
    [
        ({"backend": "theano"}, "Conv1D", {}, "keras==2.2.4"),
        ({"keras_version": "2.2.4"}, "UpSampling2D", {"interpolation": "bilinear"}, "keras==2.2.4"),
        ({"keras_version": "2.6.0"}, "RandomCrop", {}, "the TensorFlow that has Keras 2.6.0"),
    ],
)
def test_a_layer_whose_meaning_has_changed(tmp_path, writer, class_name, arguments, advice):
    message = refusal(with_layer(tmp_path, class_name, arguments, **writer), tmp_path)
    assert "layer first" in message
    assert advice in message


@pytest.mark.every_tensorflow
@pytest.mark.parametrize("form", ["h5", "keras"])
@pytest.mark.parametrize("generation", GENERATIONS)
def test_a_lambda_is_never_run(tmp_path, generation, form):
    marker = tmp_path / "ran"
    function = lambda x, path=str(marker): open(path, "w").close() or x  # noqa: E731
    model = small_model(generation, lambda L: L.Lambda(function, name="mine"))
    path = save_keras(model, tmp_path, form)
    marker.unlink()
    message = refusal(path, tmp_path)
    assert "holds code, in the Lambda layer mine" in message
    assert LIVE_CALL in message
    assert not marker.exists()


@pytest.mark.parametrize("generation", GENERATIONS)
@pytest.mark.parametrize(
    "named",
    [
        {"module": "planted", "class_name": "Dense"},
        {"module": "planted", "class_name": "function", "config": "relu"},
        {"module": "keras.src.layers", "class_name": "Dense", "registered_name": "sys.exit"},
        {"module": "keras.utils", "class_name": "get_file"},
        {"module": None, "class_name": "MyLayer"},
    ],
)
def test_a_name_in_the_config_is_never_imported(tmp_path, monkeypatch, generation, named):
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    path = save_keras(small_model(generation), tmp_path, "keras")
    message = refusal(with_arguments(path, activation={"config": {}, **named}), tmp_path)
    assert "in the layer first. Keras cannot load that by itself" in message
    assert LIVE_CALL in message
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("class_name", "arguments", "expected"),
    [
        ("TFOpLambda", {"function": "io.write_file"}, "calls tf.io.write_file"),
        ("TFOpLambda", {"function": "raw_ops.ImmutableConst"}, "is a ImmutableConst"),
        ("TensorFlowOpLayer", {"node_def": {"name": "n", "op": "ReadFile"}}, "is a ReadFile"),
        ("IntegerLookup", {"vocabulary": "words.txt"}, "has a lookup table"),
    ],
)
def test_a_layer_that_names_a_file_op(tmp_path, class_name, arguments, expected):
    assert expected in refusal(with_layer(tmp_path, class_name, arguments), tmp_path)


@pytest.mark.parametrize("kind", ["link", "storage"])
def test_weights_are_never_read_from_another_file(tmp_path, kind):
    path = save_keras(small_model(2), tmp_path, "h5")
    other, bias = str(shutil.copy(path, tmp_path / "other.h5")), "model_weights/y/y/bias:0"
    with h5py.File(path, "r+") as file:
        del file[bias]
        if kind == "link":
            file[bias] = h5py.ExternalLink(other, bias)
        else:
            file.create_dataset(bias, (2,), np.float32, external=[(other, 0, 8)])
    assert "refers to data in other files" in refusal(path, tmp_path)


@pytest.mark.parametrize("form", ["h5", "keras"])
@pytest.mark.parametrize("generation", GENERATIONS)
def test_huge_layers_in_a_tiny_file(tmp_path, generation, form):
    path = save_keras(small_model(generation), tmp_path, form)
    assert "past the limit of 256 MB" in refusal(with_arguments(path, units=10**10), tmp_path)


def test_a_huge_dataset_in_a_tiny_file(tmp_path):
    path = save_keras(small_model(2), tmp_path, "h5")
    with h5py.File(path, "r+") as file:
        file.create_dataset("empty", (10**5, 10**5), np.float32, chunks=(10, 10))
    assert "declares but does not hold" in refusal(path, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["deepcut_lite", "plate_chars", "srgan", "teachable_2021"])
def test_a_public_file(tmp_path, name):
    model = keras_of(2).models.load_model(reference(f"models/{name}.h5"), compile=False)
    inputs = [abs(values(2, *(size or 16 for size in x.shape[1:]))) for x in model.inputs]
    assert_close(fixed(reference(f"models/{name}.h5"), tmp_path)(*inputs), model(inputs))
