"""`fix` on checkpoints and SavedModels: which weights and which signature, and what never runs."""

import shutil

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tests.graphs import IS_TF1, build, save
from tests.helpers import reference
from tests.model_files import HAS_KERAS_3, assert_close, fixed, refusal, values

pytestmark = pytest.mark.every_tensorflow
X = values(2, 3)


def scaled(**options):
    """y = x * scale, in the default graph."""
    x = tf.placeholder(tf.float32, [None, 3], "x")
    scale = tf.get_variable("scale", initializer=[1.0, 1, 1], **options)
    return x, tf.multiply(x, scale, "y"), scale


def save_steps(folder, metas, **options):
    """Steps 1, 5 and 20, in which the scale is the step. Only `metas` get a .meta."""
    with tf.Graph().as_default(), tf.Session() as session:
        _, _, scale = scaled()
        saver = tf.train.Saver(**options)
        for step in (1, 5, 20):
            scale.load([step] * 3, session)
            saver.save(session, str(folder / "model"), step, write_meta_graph=step in metas)


def save_model(folder, signatures=None, before_saving=lambda scale: None):
    """As TensorFlow 1 writes it, with a scale of 7. `before_saving` may return an initialiser."""
    with tf.Graph().as_default(), tf.Session() as session:
        x, y, scale = scaled()
        scale.load([7] * 3, session)
        ends = signatures(x, y) if signatures else {"serving_default": ({"x": x}, {"y": y})}
        builder = tf.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(
            session,
            ["serve"],
            {name: tf.saved_model.predict_signature_def(*each) for name, each in ends.items()},
            main_op=before_saving(scale),
        )
        builder.save()
    return folder


@pytest.mark.parametrize(
    ("metas", "name", "step"),
    [
        ([1], "", 20),
        ([1], "checkpoint", 20),
        ([1], "model-1.meta", 20),
        ([1], "model-1", 1),
        ([1], "model-5", 5),
        ([1], "model-5.data-00000-of-00001", 5),
        ([1, 5, 20], "", 20),
        ([1, 5, 20], "model-5.meta", 5),
    ],
)
def test_the_step_is_the_one_that_was_named(tmp_path, metas, name, step):
    save_steps(tmp_path, metas)
    graph = fixed(tmp_path / name, tmp_path)
    assert f"step {step}." in graph.printed
    assert_close(graph(X), step * X)


def test_a_checkpoint_file_from_another_machine(tmp_path):
    save_steps(tmp_path, [1])
    line = r'model_checkpoint_path: "C:\\runs\\model-5"'
    (tmp_path / "checkpoint").write_text(line, encoding="utf-16")
    assert_close(fixed(tmp_path, tmp_path)(X), 5 * X)


def test_several_steps_and_none_named_are_asked_about(tmp_path):
    save_steps(tmp_path, [1, 5, 20])
    (tmp_path / "checkpoint").unlink()
    assert f"{tmp_path}/model-20, {tmp_path}/model-5" in refusal(tmp_path, tmp_path)


@pytest.mark.parametrize("sharded", [False, True])
def test_the_old_format_with_no_index(tmp_path, sharded):
    save_steps(tmp_path, [1], write_version=tf.train.SaverDef.V1, sharded=sharded)
    assert_close(fixed(tmp_path, tmp_path)(X), 20 * X)


def test_weights_are_found_by_the_savers_own_keys_and_slices(tmp_path):
    with tf.Graph().as_default(), tf.Session() as session:
        x, y, scale = scaled(use_resource=True)
        kernel = tf.get_variable("kernel", [3, 4], partitioner=tf.fixed_size_partitioner(2))
        z = tf.matmul(y, kernel, name="z")
        session.run(tf.global_variables_initializer())
        tf.train.Saver({"other_name": scale, "kernel": kernel}).save(session, str(tmp_path / "m"))
        expected = session.run(z, {x: X})
    assert_close(fixed(tmp_path, tmp_path, "--outputs", "z")(X), expected)


def test_weights_that_are_cut_or_missing_are_named(tmp_path):
    save_steps(tmp_path, [20])
    (tmp_path / "model-20.data-00000-of-00001").write_bytes(b"cut")
    assert f"{tmp_path}/model-20 are damaged or incomplete" in refusal(tmp_path, tmp_path)
    (tmp_path / "model-20.meta").unlink()
    assert "weights, but no graph" in refusal(tmp_path, tmp_path)


@pytest.mark.parametrize("name", ["run[1]", "a*b", "back\\slash", "模型 1"])
def test_a_path_is_never_a_pattern(tmp_path, name):
    (tmp_path / "plain").mkdir()
    save_steps(tmp_path / "plain", [1])
    save_model(tmp_path / "plain/export")
    folder = tmp_path / name
    (tmp_path / "plain").rename(folder)
    assert_close(fixed(folder, tmp_path)(X), 20 * X)
    assert_close(fixed(folder / "export", tmp_path)(X), 7 * X)


def test_a_text_graph_saved_as_utf_16(tmp_path):
    with tf.Graph().as_default() as graph:
        tf.negative(tf.placeholder(tf.float32, [None, 3], "x"), "y")
    (tmp_path / "graph.pbtxt").write_text(str(graph.as_graph_def()), encoding="utf-16")
    assert_close(fixed(tmp_path / "graph.pbtxt", tmp_path)(X), -X)


def test_a_call_in_a_frozen_graph_leaves_no_second_output(tmp_path):
    graph = fixed(save(build(tf.function(lambda x: -x), (None, 3)), tmp_path / "g.pb"), tmp_path)
    assert graph.outputs == ["y"]
    assert_close(graph(X), -X)


def test_the_newest_export_of_an_estimator(tmp_path):
    save_model(tmp_path / "export/999", lambda x, y: {"old": ({"x": x}, {"y": -y})})
    save_model(tmp_path / "export/1600000000")
    graph = fixed(tmp_path / "export", tmp_path)
    assert "export/1600000000" in graph.printed
    assert_close(graph(X), 7 * X)


def test_the_signature_is_announced_and_can_be_chosen(tmp_path):
    def signatures(x, y):
        text = tf.placeholder(tf.string, [None])
        return {
            "serving_default": ({"examples": text}, {"number": tf.strings.to_number(text)}),
            "predict": ({"x": x}, {"y": y}),
            "reverse": ({"x": x}, {"y": -y}),
        }

    path = save_model(tmp_path / "saved", signatures)
    graph = fixed(path, tmp_path)
    assert "Signature: predict. --signature can choose: reverse, serving_default" in graph.printed
    assert_close(graph(X), 7 * X)
    assert_close(fixed(path, tmp_path, "--signature", "reverse")(X), -7 * X)
    assert "It has: predict, reverse" in refusal(path, tmp_path, "--signature", "other")


def test_an_initialiser_that_computes_is_followed(tmp_path):
    path = save_model(tmp_path / "saved", None, lambda scale: scale.assign(tf.fill([3], 2.0)).op)
    assert_close(fixed(path, tmp_path)(X), 2 * X)


@pytest.mark.parametrize("op", ["ReadFile", "WriteFile"])
def test_an_initialiser_never_touches_a_file(tmp_path, op):
    def initialiser(scale):
        if op == "WriteFile":
            return tf.write_file(str(tmp_path / "written"), "text")
        return scale.assign(tf.decode_raw(tf.read_file(str(tmp_path / "local")), tf.float32)).op

    np.ones(3, np.float32).tofile(tmp_path / "local")
    assert f"is a {op}" in refusal(save_model(tmp_path / "saved", None, initialiser), tmp_path)
    assert not (tmp_path / "written").exists()


def test_a_restore_op_never_writes_a_file(tmp_path):
    with tf.Graph().as_default(), tf.Session() as session:
        scaled()[2].load([1, 1, 1], session)
        saver = tf.train.Saver()
        write = tf.write_file(str(tmp_path / "written"), "text")
        restore = session.graph.get_operation_by_name(saver.saver_def.restore_op_name)
        saver.saver_def.restore_op_name = tf.group(restore, write).name
        saver.save(session, str(tmp_path / "model"))
    assert "is a WriteFile" in refusal(tmp_path, tmp_path, "--outputs", "y")
    assert not (tmp_path / "written").exists()


def test_a_restore_op_reads_only_the_models_own_weights(tmp_path):
    (tmp_path / "other").mkdir()
    save_steps(tmp_path / "other", [1])
    path = save_model(tmp_path / "saved")
    saved = SavedModel.FromString((path / "saved_model.pb").read_bytes())
    nodes = saved.meta_graphs[0].graph_def.node
    for node in (node for node in nodes if node.op == "RestoreV2"):
        node.input[0] = "other"
    other = nodes.add(name="other", op="Const")
    other.attr["dtype"].type = tf.string.as_datatype_enum
    other.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(str(tmp_path / "other/model-5")))
    (path / "saved_model.pb").write_bytes(saved.SerializeToString())
    assert_close(fixed(path, tmp_path)(X), 7 * X)


def test_a_signatures_inputs_are_in_the_order_of_the_graph(tmp_path):
    def signatures(x, y):
        offset = tf.placeholder(tf.float32, [None, 3], "offset")
        return {"serving_default": ({"x": x, "offset": offset}, {"y": y - offset})}

    graph = fixed(save_model(tmp_path / "saved", signatures), tmp_path)
    assert list(graph.inputs) == ["x", "offset"]


@pytest.mark.skipif(IS_TF1, reason="it saves objects, eagerly")
def test_a_call_that_also_looks_up_class_names(tmp_path):
    module = tf.Module()
    module.scale = tf.Variable(3.0)
    names = tf.lookup.KeyValueTensorInitializer(np.arange(3), ["a", "b", "c"])
    module.names = tf.lookup.StaticHashTable(names, "?")

    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def serve(x):
        return {"scores": x * module.scale, "name": module.names.lookup(tf.argmax(x, 1))}

    tf.saved_model.save(module, str(tmp_path / "saved"), serve)
    assert_close(fixed(tmp_path / "saved", tmp_path)(X), 3 * X)


@pytest.mark.skipif(IS_TF1, reason="it saves objects, eagerly")
@pytest.mark.parametrize("in_initialiser", [False, True])
def test_a_function_never_writes_a_file(tmp_path, in_initialiser):
    module = tf.Module()
    module.scale = tf.Variable(3.0)

    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def serve(x):
        return x * module.scale

    @tf.function(input_signature=[])
    def other():
        tf.write_file(str(tmp_path / "written"), "text")
        return tf.constant(0)

    path = tmp_path / "saved"
    tf.saved_model.save(module, str(path), {"serving_default": serve, "other": other})
    if in_initialiser:
        saved = SavedModel.FromString((path / "saved_model.pb").read_bytes())
        signatures, key = saved.meta_graphs[0].signature_def, "__saved_model_init_op"
        signatures[key].outputs[key].name = signatures["other"].outputs["output_0"].name
        (path / "saved_model.pb").write_bytes(saved.SerializeToString())
        assert "is a WriteFile" in refusal(path, tmp_path)
    else:
        assert_close(fixed(path, tmp_path)(X), 3 * X)
    assert not (tmp_path / "written").exists()


@pytest.mark.skipif(IS_TF1, reason="it saves objects, eagerly")
def test_variables_inside_a_loop_and_a_branch(tmp_path):
    module = tf.Module()
    module.table, module.bias = tf.Variable(values(4, 3)), tf.Variable(values(3))

    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def serve(x):
        def step(i, y):
            y = y * tf.gather(module.table, i)
            return i + 1, tf.cond(i < 1, lambda: y + module.bias, lambda: y - module.bias)

        return tf.while_loop(lambda i, y: i < 2, step, [0, x])[1]

    tf.saved_model.save(module, str(tmp_path / "saved"), serve)
    table, bias = values(4, 3), values(3)
    assert_close(fixed(tmp_path / "saved", tmp_path)(X), (X * table[0] + bias) * table[1] - bias)


def test_a_folder_with_no_model(tmp_path):
    assert f"No model found in {tmp_path}." in refusal(tmp_path, tmp_path)
    shutil.rmtree(save_model(tmp_path / "saved") / "variables")
    assert "without its weights" in refusal(tmp_path / "saved", tmp_path)


@pytest.mark.skipif(not HAS_KERAS_3, reason="once is enough")
@pytest.mark.parametrize("name", ["bundle", "half_cpu"])
def test_a_public_model_gives_half_plus_two(tmp_path, name):
    graph = fixed(
        reference(f"models/{name}"), tmp_path, "--outputs", "y", "--input_shape", "x:-1,1"
    )
    assert_close(graph([[4], [10]]), [[4], [7]])
