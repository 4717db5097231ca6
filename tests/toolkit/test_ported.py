"""Scripts that already import Huawei's adapter, rehearsed with no adapter."""

import sys
import textwrap

import pytest
import tensorflow.compat.v1 as tf

from tests.helpers import cli, run

pytestmark = [pytest.mark.every_tensorflow, pytest.mark.slow]
ADAPTER = (
    "from npu_bridge.npu_init import *\n"
    if tf.__version__ < "2"
    else "import npu_device\nfrom npu_device.compat.v1.npu_init import *\n"
    "npu_device.compat.enable_v1()\n"
)
SESSION = """
from hccl.manage.api import get_rank_size
from npu_bridge.estimator.npu.npu_dynamic_rnn import DynamicRNN  # imported, and never used
first, shutdown = init_resource()
w = tf.Variable(1.0, name="w")
loss = tf.square(npu_ops.dropout(w, keep_prob=1.0))
scale = ExponentialUpdateLossScaleManager(init_loss_scale=2**32, incr_every_n_steps=1000)
optimiser = WRAP(tf.train.GradientDescentOptimizer(0.1))
step = NPULossScaleOptimizer(optimiser, scale).minimize(loss)
config = npu_config_proto()
config.graph_options.rewrite_options.custom_optimizers[0].parameter_map["use_off_line"].b = True
config.graph_options.rewrite_options.remapping = RewriterConfig.OFF
with tf.Session(config=config) as session:
    session.run(tf.global_variables_initializer())
    session.run(tf.assign(w, hccl_ops.broadcast([w], 0)[0]))
    session.run([util.set_iteration_per_loop(session, step, 1), "loss_scale:0"])
    values = session.run([w, npu_unary_ops.gelu(1.0)])
    print("w %.3f gelu %.3f" % tuple(values), "of", get_rank_size())
shutdown_resource(first, shutdown)
close_session(first)
"""
ESTIMATOR = """
def model_fn(features, mode):
    w = tf.get_variable("w", initializer=1.0)
    loss = tf.reduce_mean(tf.square(w * features))
    optimiser = npu_tf_optimizer(tf.train.GradientDescentOptimizer(0.1))
    step = optimiser.minimize(loss, tf.train.get_global_step())
    return NPUEstimatorSpec(mode, loss=loss, train_op=step, host_call=None)
config = NPURunConfig(model_dir="out", iterations_per_loop=10, dump_config=DumpConfig(True))
estimator = NPUEstimator(model_fn, config=config)
estimator.train(lambda: tf.data.Dataset.from_tensors([1.0]).repeat(), steps=2)
print("w %.2f" % estimator.get_variable_value("w"))
"""


@pytest.fixture
def rehearse(tmp_path):
    def rehearsed(body, *flags, status=0):
        (tmp_path / "a.py").write_text(ADAPTER + textwrap.dedent(body))
        return cli("run", *flags, "a.py", cwd=tmp_path, status=status)

    return rehearsed


def test_a_session_script_trains_and_is_never_said_to_use_an_npu(rehearse):
    result = rehearse(SESSION.replace("WRAP", "NPUDistributedOptimizer"))
    assert "w 0.800 gelu 0.841 of 1" in result.stdout  # 1 - 0.1 * 2, and 1 * P(normal < 1)
    assert "rehearsal on the CPU" in result.stderr and "Using the NPU" not in result.stderr


def test_several_cards_need_the_distributed_optimiser(rehearse):
    shared = rehearse(SESSION.replace("WRAP", "NPUDistributedOptimizer"), "--cards=8")
    assert "w 0.800 gelu 0.841 of 8" in shared.stdout
    assert "all-reduce" in rehearse(SESSION.replace("WRAP", ""), "--cards=8", status=1).stderr


@pytest.mark.skipif(not hasattr(tf, "estimator"), reason="this TensorFlow has no Estimator")
def test_an_npu_estimator_trains(rehearse):
    assert "w 0.64" in rehearse(ESTIMATOR).stdout


@pytest.mark.skipif(not hasattr(tf, "estimator"), reason="this TensorFlow has no Estimator")
def test_mix_compile_mode_allows_a_table_in_a_dataset(rehearse):
    table = "tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [1.0]), 0.0)"
    script = ESTIMATOR.replace("([1.0]).repeat()", f"([1]).repeat().map({table}.lookup)")
    assert "cannot read a table" in rehearse(script, status=1).stderr
    mixed = script.replace('"out", iterations_per_loop=10', '"other", mix_compile_mode=True')
    assert "w 0.64" in rehearse(mixed).stdout


def test_the_dropout_masks_keep_their_share_and_the_mean(rehearse):
    script = """
        from npu_device import gen_npu_ops
        mask = gen_npu_ops.drop_out_gen_mask([10000], 0.8, 1, 2, None)
        with tf.Session() as session:
            y = session.run(gen_npu_ops.drop_out_do_mask(tf.ones([10000]), mask, 0.8, None))
        print("kept %.1f mean %.1f" % ((y > 0).mean(), y.mean()))
    """
    assert "kept 0.8 mean 1.0" in rehearse(script, status=1).stdout  # as it trains nothing


def test_a_name_with_no_equivalent_says_so(tmp_path):
    script = "import ascend_mnist; ascend_mnist.use_npu()\nimport npu_bridge.estimator as e\n"
    (tmp_path / "a.py").write_text(
        f"{script}try: e.npu_ops.LARS()\nexcept Exception as x: print(x)"
    )
    result = cli("run", "a.py", cwd=tmp_path, status=1)
    assert "no CPU equivalent of npu_bridge.estimator.npu_ops.LARS" in result.stdout


def test_the_names_exist_only_inside_a_rehearsal():
    program = "import ascend_mnist, importlib.util as u; ascend_mnist.session_config()"
    assert (
        run(sys.executable, "-c", f"{program}; print(u.find_spec('npu_bridge'))").stdout == "None\n"
    )
