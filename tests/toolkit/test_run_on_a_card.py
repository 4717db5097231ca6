"""`run` and `use_npu` as whole processes, with a stand-in adapter."""

import re
import sys

import pytest
import tensorflow.compat.v1 as tf
from google.protobuf import text_format

from tests.helpers import ROOT, cli, run
from tests.small_scripts import (
    EVERY_STYLE,
    LOOPS,
    MODEL,
    ONE_LINE,
    STYLES,
    plain_results,
    write_script,
)
from tests.standins.card import HAS_ADAPTER, IS_TF1, Card, write_op_list
from tests.training_styles import STEPS

pytestmark = [
    pytest.mark.every_tensorflow,
    pytest.mark.skipif(not HAS_ADAPTER, reason="this TensorFlow has no adapter"),
]


@pytest.fixture
def card(tmp_path):
    card = Card(tmp_path)
    card.env["PYTHONPATH"] += f":{ROOT}"
    return card


def test_every_style_is_proved_once_on_a_card(card):
    result = cli("run", *EVERY_STYLE, env=card.env)
    numbers = [re.findall(r"-?\d+\.\d{3}", text) for text in (result.stdout, plain_results())]
    assert numbers[0] == numbers[1]
    assert result.stderr.count("Proved") == len(STYLES)
    assert f"Trained on: npu, for {STEPS * len(STYLES)} steps." in result.stderr
    assert sum(session["traced"] for session in card.sessions()) == len(STYLES)


@pytest.mark.parametrize("style", ["threads", "tf_keras"])
def test_a_step_that_stays_on_the_host_stops_the_run(card, style):
    write_op_list(card.opp, without=["MatMul"])
    result = cli("run", EVERY_STYLE[0], style, env=card.env, status=1)
    assert "did not run on the NPU: MatMul stayed on the host" in result.stderr
    assert "--allow_unproven_npu" in result.stderr
    assert not result.stdout
    assert card.sessions()


def test_the_one_line_fails_a_script_that_hides_the_failure(card, tmp_path):
    loop = f"try: step()\nexcept: pass\n{LOOPS['in a thread']}"
    env = {**card.env, "ASCEND_OPP_PATH": tmp_path}
    result = run(sys.executable, write_script(tmp_path, ONE_LINE, MODEL, loop), env=env, status=1)
    assert "stayed on the host" in result.stderr
    assert not result.stdout
    assert len(card.sessions()) == 1


def test_the_override_and_the_one_line_under_run(card, tmp_path):
    path = write_script(tmp_path, MODEL, ONE_LINE, ONE_LINE, LOOPS["plain"])
    result = cli("run", "--allow_unproven_npu", path, env={**card.env, "ASCEND_OPP_PATH": tmp_path})
    assert "Trained on: npu-unproven, for 9 steps." in result.stderr


def test_our_config_goes_on_top_of_the_scripts_own(card, tmp_path):
    path = write_script(
        tmp_path,
        """
        import tensorflow.compat.v1 as tf
        own = tf.ConfigProto(intra_op_parallelism_threads=3)
        entry = own.graph_options.rewrite_options.custom_optimizers.add(name="NpuOptimizer")
        entry.parameter_map["use_off_line"].i = 1  # the wrong field, which reads as false
        entry.parameter_map["precision_mode_v2"].s = b"origin"
        entry.parameter_map["mix_compile_mode"].b = True
        before = str(own)
        tf.Session(config=own)
        assert str(own) == before
    """,
    )
    result = cli("run", "--precision_mode=allow_mix_precision", path, env=card.env)
    assert "Nothing is proved to have run on the NPU" in result.stderr
    (session,) = card.sessions()
    config = text_format.Parse(session["config"], tf.ConfigProto())
    (entry,) = config.graph_options.rewrite_options.custom_optimizers
    assert config.intra_op_parallelism_threads == 3
    assert config.graph_options.rewrite_options.memory_optimization == 2
    assert entry.parameter_map["mix_compile_mode"].b
    assert entry.parameter_map["precision_mode"].s == b"allow_mix_precision"


def test_session_config_loads_the_adapter(card, tmp_path):
    path = write_script(
        tmp_path,
        """
        import ascend_mnist, tensorflow.compat.v1 as tf
        tf.Session(config=ascend_mnist.session_config(training=False)).close()
    """,
    )
    run(sys.executable, path, env=card.env)
    (session,) = card.sessions()
    assert re.search(r'"graph_run_mode"\s+value {\s+i: 0', session["config"])


def test_a_script_that_imports_the_adapter_rehearses_when_the_cpu_is_asked_for(card, tmp_path):
    path = write_script(tmp_path, card.import_lines, MODEL, "step()")
    assert "Rehearsed 1 training step " in cli("run", "--device=cpu", path, env=card.env).stderr
    assert not card.log.exists()  # the adapter was never loaded


def test_huaweis_estimator_is_proved_and_keeps_its_options(card, tmp_path):
    script = f"""
        import sys
        sys.path.append({str(ROOT / "tests")!r})
        from training_styles import dataset, model, tf

        def model_fn(features, labels, mode):
            _, loss, train = model(features, labels)
            return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train)

        config = NPURunConfig(model_dir="model", precision_mode="allow_mix_precision")
        NPUEstimator(model_fn, config=config).train(dataset)
    """
    path = write_script(tmp_path, card.import_lines, script)
    result = cli("run", path, cwd=tmp_path, env={**card.env, "JOB_ID": "1"})
    assert f"Trained on: npu, for {STEPS} steps." in result.stderr
    (session,) = card.sessions()
    assert session["config"].count("NpuOptimizer") == 1
    assert "allow_mix_precision" in session["config"]


def test_a_failure_on_the_card_is_explained(card, tmp_path):
    path = write_script(tmp_path, "import sys; sys.tracebacklimit = 0", MODEL)
    result = cli("run", path, env={**card.env, "STANDIN_FAULT": "card_fails"}, status=1)
    assert re.search("ascend-mnist: Cause:.*EL0004", result.stderr, re.S)


@pytest.mark.skipif(IS_TF1, reason="only npu_device has this mode")
def test_a_script_that_opens_the_device_itself_is_sent_to_plain_python(card, tmp_path):
    path = write_script(tmp_path, "import npu_device\nnpu_device.open().as_default()")
    assert "with plain python" in cli("run", path, env=card.env, status=2).stderr


def test_a_gradient_tape_is_eager_training_only_with_no_session(card, tmp_path):
    tape = """
        import tensorflow.compat.v1 as tf
        weight = tf.Variable(1.0, use_resource=True)

        @tf.function(autograph=False)
        def step():
            with tf.GradientTape() as tape:
                loss = weight * weight
            gradients = [(tape.gradient(loss, weight), weight)]
            tf.train.GradientDescentOptimizer(0.1).apply_gradients(gradients)
            return weight.read_value()

        train = step()
    """
    assert (
        "trains eagerly, with no"
        in cli("run", write_script(tmp_path, tape), env=card.env, status=2).stderr
    )
    in_session = "session = tf.Session()\nsession.run(weight.initializer)\nsession.run(train)"
    assert (
        "for 1 step." in cli("run", write_script(tmp_path, tape, in_session), env=card.env).stderr
    )
