"""`run` and `use_npu` as whole processes, with no adapter."""

import re
import sys

import pytest

from tests.helpers import ROOT, call, cli, run, start
from tests.small_scripts import (
    EVERY_STYLE,
    LOOPS,
    MODEL,
    ONE_LINE,
    STYLES,
    plain_results,
    write_script,
)
from tests.standins.card import IS_TF1
from tests.training_styles import STEPS


@pytest.mark.every_tensorflow
@pytest.mark.parametrize(
    "ending", ["", "sys.exit(7)", "sys.exit('words')", "open('absent')", "def broken(:"]
)
def test_a_script_cannot_tell_run_from_python(tmp_path, ending):
    (tmp_path / "its folder").mkdir()
    (tmp_path / "its folder/data.py").write_text("NAME = 'its own'")
    (tmp_path / "its folder/script.py").write_bytes(
        b"# coding: gbk\n# \xc4\xe3\nimport atexit, os, pickle, sys, data\nclass Mine: pass\n"
        b"print(sys.argv, sys.path, __name__, __file__, __spec__, data.NAME, sorted(os.environ))\n"
        b"atexit.register(lambda: print(pickle.dumps(Mine())))\n" + ending.encode()
    )
    words = ["its folder/script.py", "--steps", "2", "--", "-h", "", "--device=x"]
    plain = start(sys.executable, *words, cwd=tmp_path)
    ours = start(sys.executable, ROOT / "cli.py", "run", *words, cwd=tmp_path)
    (plain_output, plain_errors), (output, errors) = plain.communicate(), ours.communicate()
    assert (output, ours.returncode) == (plain_output, plain.returncode or 1)  # it has no step
    assert errors.startswith("ascend-mnist: This is a rehearsal on the CPU")
    assert re.sub("ascend-mnist: .*\n", "", errors) == plain_errors
    assert ("the script failed" in errors) == bool(plain.returncode)


def test_a_missing_script_and_a_missing_adapter_are_named(tmp_path):
    assert "absent.py is not a file" in call("run", "absent.py", status=2).stderr
    assert (
        "none is installed"
        in cli("run", "--device=npu", write_script(tmp_path, ""), status=2).stderr
    )


@pytest.mark.slow
@pytest.mark.every_tensorflow
def test_every_style_rehearses_with_the_results_of_plain_python():
    result = cli("run", *EVERY_STYLE)
    assert result.stdout == plain_results()
    steps = STEPS * len(STYLES)
    assert f"Rehearsed {steps} training steps on the CPU. Nothing to report." in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("loop", LOOPS)
def test_steps_ends_the_script(loop, tmp_path):
    result = cli("run", "--steps=3", write_script(tmp_path, MODEL, LOOPS[loop]))
    assert result.stdout == "step\n" * 3
    assert "Rehearsed 3 training steps on the CPU. Nothing to report." in result.stderr


@pytest.mark.slow
@pytest.mark.every_tensorflow
def test_the_one_line_waits_for_the_scripts_own_import_of_tensorflow(tmp_path):
    first = "import sys\nassert 'tensorflow' not in sys.modules\nascend_mnist.session_config()"
    path = write_script(tmp_path, ONE_LINE, first, MODEL, "step()")
    report = run(sys.executable, path, env={"PYTHONPATH": ROOT}).stderr
    assert "script.py:15: this session was never closed" in report


@pytest.mark.slow
@pytest.mark.every_tensorflow
def test_a_script_that_trains_eagerly_is_told_so(tmp_path):
    eager = """
        import tensorflow.compat.v1 as tf
        tf.enable_eager_execution()
        model = tf.keras.Sequential([tf.keras.layers.Dense(1, input_shape=(2,))])
        model.compile("sgd", "mse", run_eagerly=tf.__version__ < "2")
        model.fit(tf.ones([4, 2]), tf.ones([4, 1]), verbose=0)
        print("done")
    """
    stopped = cli("run", write_script(tmp_path, eager), status=2)
    assert "trains eagerly, with no session" in stopped.stderr
    assert not stopped.stdout
    carried_on = run(
        sys.executable, write_script(tmp_path, ONE_LINE, eager), env={"PYTHONPATH": ROOT}
    )
    assert carried_on.stderr.count("trains eagerly") == 1
    assert carried_on.stdout == "done\n"


@pytest.mark.slow
def test_a_rehearsal_that_finds_an_error_exits_1_and_loses_no_output(tmp_path):
    double = """
        x = tf.placeholder(tf.float64, [2, 2])
        session.run(tf.matmul(x, x), {x: [[1, 2], [3, 4]]})
        step()
        never_closed = open("log.txt", "w")
        never_closed.write("kept")
    """
    report = cli("run", write_script(tmp_path, MODEL, double), cwd=tmp_path, status=1).stderr
    assert "It would fail on a card.\n\nerror: An NPU has no float64" in report
    assert (tmp_path / "log.txt").read_text() == "kept"
    cli("run", write_script(tmp_path, MODEL, double, "raise SystemExit(7)"), cwd=tmp_path, status=7)


@pytest.mark.slow
@pytest.mark.every_tensorflow
@pytest.mark.skipif(IS_TF1, reason="this is TensorFlow 1")
def test_a_script_for_tensorflow_1_is_told_which_version_it_needs(tmp_path):
    script = "import sys; sys.tracebacklimit = 0\nimport tensorflow as tf\ntf.placeholder('float')"
    assert "TensorFlow 1.15" in cli("run", write_script(tmp_path, script), status=1).stderr


@pytest.mark.slow
@pytest.mark.every_tensorflow
@pytest.mark.skipif(IS_TF1, reason="only npu_device has this mode")
def test_a_script_that_opens_the_device_is_rehearsed_through_its_functions(tmp_path):
    script = """
        import npu_device
        import tensorflow as tf
        npu_device.open().as_default()
        weight, optimizer = tf.Variable([[1.0]]), tf.keras.optimizers.SGD(0.1)

        def step(x):
            with tf.GradientTape() as tape:
                loss = tf.matmul(tf.cast(x * x, tf.float32), weight)
            optimizer.apply_gradients([(tape.gradient(loss, weight), weight)])

        compiled = tf.function(step)
        for _ in range(3):
            compiled(tf.ones([1, 1], tf.float64))
        step(tf.ones([1, 1]))
    """
    report = cli("run", write_script(tmp_path, script), status=1).stderr
    assert "Rehearsed 4 training steps" in report
    assert ": float64\n" in report


def test_a_name_that_the_toolkit_refuses_is_placed_in_the_script(tmp_path):
    path = write_script(tmp_path, "import ascend_mnist\nascend_mnist.use_npu(steps=0)")
    assert "script.py:2: steps is 0" in cli("run", path, status=2).stderr
