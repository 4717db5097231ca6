"""Real recurrent and attention layers leave `fix` as plain ops, with the answers of the layers."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

import ascend_mnist
from tests.graphs import evaluate, load, ops, weights
from tests.helpers import call
from tests.model_files import GENERATIONS, keras_of, with_seeded_weights
from tests.toolkit.test_loops import assert_plain_ops, control_flow

pytestmark = pytest.mark.every_tensorflow

NETWORKS = {
    "masked and bidirectional": lambda layers: [
        layers.Masking(),
        layers.Bidirectional(layers.LSTM(3, return_sequences=True, dropout=0.2)),
        layers.GRU(2, go_backwards=True, recurrent_dropout=0.1),
    ],
    "convolutional LSTM": lambda layers: [
        layers.Reshape((6, 2, 2, 1)),
        layers.ConvLSTM2D(2, 2, padding="same"),
    ],
    "CRNN": lambda layers: [
        layers.Conv1D(4, 2),
        layers.Reshape((-1, 2)),
        layers.SimpleRNN(3, return_sequences=True),
        layers.TimeDistributed(layers.Dense(2)),
    ],
}


def padded_sequences():
    x = weights(3, 6, 4)
    x[1, 4:] = 0
    return x


def sequential(keras, layers, shape=(6, 4)):
    y = x = keras.layers.Input(shape, name="x")
    for layer in layers:
        y = layer(y)
    return with_seeded_weights(keras.Model(x, keras.layers.Activation("linear", name="y")(y)))


@pytest.mark.slow
@pytest.mark.parametrize("generation", GENERATIONS)
@pytest.mark.parametrize("name", NETWORKS)
def test_a_keras_rnn_becomes_plain_ops(name, generation, tmp_path):
    keras = keras_of(generation)
    model = sequential(keras, NETWORKS[name](keras.layers))
    report = ascend_mnist.fix(model, tmp_path / "out.pb")
    after, x = load(tmp_path / "out.pb"), padded_sequences()
    assert_plain_ops(after)
    assert not report.warnings
    np.testing.assert_allclose(evaluate(after, {"x": x}), model.predict_on_batch(x), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("generation", GENERATIONS)
def test_keras_attention_with_a_mask_fits_float16(generation, tmp_path):
    keras = keras_of(generation)
    if not hasattr(keras.layers, "MultiHeadAttention"):
        pytest.skip("this Keras has no MultiHeadAttention")
    x, mask = keras.Input((6, 4), name="x"), keras.Input((6, 6), name="mask", dtype="bool")
    y = keras.layers.MultiHeadAttention(2, 3, name="y")(x, x, attention_mask=mask)
    model = with_seeded_weights(keras.Model([x, mask], y))
    ascend_mnist.fix(model, tmp_path / "out.pb")
    after = load(tmp_path / "out.pb")
    assert max(np.abs(after.constant(node.name)).max() for node in after.of_type("Const")) < 65504
    feed = {"x": padded_sequences(), "mask": weights(3, 6, 6) > 0.3}
    feed["mask"][0, 0] = False
    expected = model.predict_on_batch([feed["x"], feed["mask"]])
    np.testing.assert_allclose(evaluate(after, feed), expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("generation", GENERATIONS)
def test_the_float_ids_of_a_keras_embedding_become_int32(generation, tmp_path):
    keras = keras_of(generation)
    layers = [keras.layers.Embedding(5000, 3, mask_zero=True), keras.layers.GRU(2)]
    model = sequential(keras, layers, (3,))
    report = ascend_mnist.fix(model, tmp_path / "out.pb")
    assert report.inputs[0].dtype == "int32" and not report.warnings
    ids = np.float32([[4999, 2049, 0]])
    found = evaluate(load(tmp_path / "out.pb"), {"x": ids})
    np.testing.assert_allclose(found, model.predict_on_batch(ids), atol=1e-5)


@pytest.mark.skipif(not tf.__version__.startswith(("1.", "2.6")), reason="Keras 3 has no v1 cells")
def test_a_bidirectional_dynamic_rnn_with_sequence_lengths(tmp_path):
    with control_flow("v1"), tf.Graph().as_default(), tf.Session() as session:
        x = tf.placeholder(tf.float32, [None, 6, 4], "x")
        lengths = tf.placeholder(tf.int32, [None], "lengths")
        cells = (tf.nn.rnn_cell.LSTMCell(3), tf.nn.rnn_cell.GRUCell(3))
        outputs, states = tf.nn.bidirectional_dynamic_rnn(*cells, x, lengths, dtype=tf.float32)
        tf.add(tf.add_n(outputs), states[1][:, None], "y")
        session.run(tf.global_variables_initializer())
        tf.train.Saver().save(session, str(tmp_path / "model"))
        feeds = [{"x": weights(3, 6, 4), "lengths": each} for each in ([2, 4, 0], [6, 1, 3])]
        expected = [session.run("y:0", {x: f["x"], lengths: f["lengths"]}) for f in feeds]
    ascend_mnist.fix(tmp_path / "model", tmp_path / "out.pb", outputs=["y"])
    after = load(tmp_path / "out.pb")
    assert_plain_ops(after)
    for feed, wanted in zip(feeds, expected):
        np.testing.assert_allclose(evaluate(after, feed), wanted, atol=1e-5)


@pytest.mark.slow
def test_input_shape_gives_an_lstm_its_length(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keras = keras_of(GENERATIONS[0])
    sequential(keras, [keras.layers.LSTM(3)], (None, 8)).save("lstm.h5")
    call("fix", "lstm.h5", "--output", "lstm.pb", "--input_shape", "x:-1,20,8")
    after = load(tmp_path / "lstm.pb")
    assert_plain_ops(after)
    assert ops(after)["Tanh"] == 2 * 20
