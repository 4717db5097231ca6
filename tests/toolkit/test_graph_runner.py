"""The one runner: its answers, its refusals and its deadline, in both of its modes."""

import weakref

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from ascend_mnist.errors import CommandError, InputError
from ascend_mnist.graph import limits
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.runner import Runner
from tests.graphs import build, weights

pytestmark = [pytest.mark.every_tensorflow, pytest.mark.parametrize("repeated", [False, True])]


def test_it_gives_each_tensor_that_is_asked_for(repeated):
    kernel, x = weights(40, 40), weights(3, 40)
    graph = build(lambda x: tf.split(x @ kernel, 2, 1, name="halves")[0], [None, 40])
    with Runner(graph, ["halves:1", "y"], repeated=repeated) as run:
        for rows in (x, x[:1].astype(np.float64)):
            right, left = run({"x": rows, "not in the graph": 0})
            np.testing.assert_allclose(np.hstack([left, right]), rows @ kernel, atol=1e-5)


def test_a_closed_runner_lets_go_of_the_graph_and_its_weights(repeated):
    imported = Imported(build(lambda x: x @ weights(40, 40), [1, 40]))
    with Runner(imported, repeated=repeated) as run:
        run({"x": weights(1, 40)})
    seen = weakref.ref(imported)
    del imported
    assert seen() is None


def test_an_op_that_touches_a_file_is_refused_before_it_runs(repeated, tmp_path):
    def writing(x):
        with tf.control_dependencies([tf.io.write_file(str(tmp_path / "written"), "text")]):
            return tf.tanh(x)

    with pytest.raises(InputError, match="WriteFile"):
        Runner(build(writing), repeated=repeated)
    assert not (tmp_path / "written").exists()


def test_a_failure_is_one_plain_line(repeated):
    graph = build(lambda x: tf.gather(weights(3), x), [1], tf.int32)
    with Runner(graph, repeated=repeated) as run, pytest.raises(CommandError) as caught:
        run({"x": [7]})
    (line,) = str(caught.value).splitlines()
    assert "7 is not in [0, 3)" in line


@pytest.mark.slow
def test_an_endless_loop_is_stopped(repeated, monkeypatch):
    monkeypatch.setattr(limits, "MOST_SECONDS_WITH_A_LOOP", 1)
    graph = build(lambda x: tf.while_loop(lambda y: y > 0, tf.abs, [x]), [])
    with Runner(graph, repeated=repeated) as run, pytest.raises(InputError, match="never ends"):
        run({"x": 1})
