"""What a rehearsal reports, with its hooks put on this process's sessions for one test."""

import contextlib
import inspect
import re

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from tensorflow.python.eager import def_function, imperative_grad
from tensorflow.python.ops import control_flow_util

import ascend_mnist.distributed as hvd
from ascend_mnist.npu import api
from ascend_mnist.npu.hooks import SessionHooks
from ascend_mnist.npu.rehearsal import Rehearsal
from ascend_mnist.npu.restrictions import restriction_on_call
from ascend_mnist.runtime.device import CPU
from ascend_mnist.runtime.session import ToolkitSession, open_session
from tests import training_styles
from tests.standins.card import HAS_ADAPTER, write_op_list

pytestmark = pytest.mark.every_tensorflow


@pytest.fixture
def rehearse(capsys, monkeypatch, tmp_path):
    """Runs a function as a script, checks the exit status, and returns the report."""
    monkeypatch.setenv("ASCEND_OPP_PATH", str(tmp_path))
    owners = (
        tf.Session,
        tf.InteractiveSession,
        ToolkitSession,
        imperative_grad,
        def_function.Function,
    )
    originals = {owner: dict(vars(owner)) for owner in owners}

    def start(script, status=0, cards=1):
        monkeypatch.setenv("RANK_SIZE", str(cards))
        rehearsal = Rehearsal(CPU, step_limit=None, owns_process=False)
        monkeypatch.setattr(api, "_watcher", rehearsal)
        SessionHooks(rehearsal).install()
        with tf.Graph().as_default(), contextlib.suppress(SystemExit):
            script()
        rehearsal.summarise()
        report = capsys.readouterr().err
        assert rehearsal.exit_status == status, report
        return report

    yield start
    for owner, original in originals.items():
        for name, value in list(vars(owner).items()):
            if name not in original:
                delattr(owner, name)
            elif value is not original[name]:
                setattr(owner, name, original[name])


def at(script, words):
    """The place of the script's line that holds these words."""
    lines, first = inspect.getsourcelines(script)
    return f"test_rehearsal.py:{first + next(i for i, line in enumerate(lines) if words in line)}: "


def train(x, feeds=({},), also=()):
    weights = tf.Variable(tf.ones([int(x.shape[-1]), 1]))
    step = tf.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_mean(tf.matmul(x, weights)))
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        for feed in feeds:
            session.run([step, also], feed)


def test_summaries_savers_and_input_pipelines_are_nothing_to_report(rehearse):
    def script():
        rows = tf.data.Dataset.from_generator(lambda: [[1.0, 2.0]], tf.float64, [2]).repeat()
        batches = rows.map(lambda row: tf.cast(row, tf.float32)).batch(4, drop_remainder=True)
        x = tf.data.make_one_shot_iterator(batches).get_next() * tf.cast(np.ones(2), tf.float32)
        train(x, [{}] * 3, tf.summary.text("x", tf.as_string(tf.cast(x, tf.float64))))

    assert rehearse(script).endswith("Rehearsed 3 training steps on the CPU. Nothing to report.\n")


def test_python_code_in_the_network(rehearse):
    def script():
        x = tf.py_func(lambda: np.ones([2, 3], np.float32), [], tf.float32)
        train(tf.reshape(x, [2, 3]))

    report = rehearse(script)
    assert re.findall(r"test_rehearsal.py:\d+: \w+", report) == [at(script, "py_func") + "PyFunc"]


def test_an_op_that_is_not_on_our_copy_of_the_list(rehearse):
    def script():
        train(tf.segment_mean(tf.ones([2, 3]), [0, 0]))

    report = rehearse(script)
    assert at(script, "segment_mean") + "SegmentMean" in report
    assert "our copy of the list" in report


def test_a_layer_that_would_stay_on_the_host_is_an_error(rehearse, tmp_path):
    write_op_list(tmp_path, without=["MatMul"])
    assert "the proof would stop the run" in rehearse(lambda: train(tf.ones([2, 3])), status=1)


@pytest.mark.parametrize("folder", ["built-in/framework", "framework/built-in"])
def test_the_list_of_an_installed_cann_comes_first(rehearse, tmp_path, folder):
    def script():
        x = tf.tanh(tf.ones([2, 3]))
        train(tf.sin(x))

    write_op_list(tmp_path, without=["Tanh", "Sin"], folder=folder)
    write_op_list(tmp_path, without=["Tanh"], folder="vendors/mine/framework")
    report = rehearse(script)
    assert re.findall(r"test_rehearsal.py:\d+: \w+", report) == [at(script, "tanh") + "Tanh"]
    assert str(tmp_path / folder) in report


def test_a_queue(rehearse):
    def script():
        queue = tf.FIFOQueue(4, tf.float32, [[2, 3]])
        with tf.control_dependencies([queue.enqueue(tf.ones([2, 3]))]):
            train(queue.dequeue())

    report = rehearse(script, status=1)
    assert f"error: {restriction_on_call('tf.FIFOQueue').reason}\n" in report
    assert at(script, "dequeue") + "QueueDequeue" in report


@pytest.mark.parametrize("sizes", [(4, 4, 3), (4, 4, 4)])
def test_control_flow_matters_only_beside_a_shape_that_changed(rehearse, sizes):
    def script():
        x = tf.placeholder(tf.float32, [None, 2], "x")
        _, passed = tf.raw_ops.Switch(data=x, pred=True)
        train(passed, [{x: [[1, 2]] * size} for size in sizes])

    changed = len(set(sizes)) > 1
    report = rehearse(script, status=int(changed))
    assert (at(script, "placeholder") + "x:0 had the shapes [4, 2], [3, 2]\n" in report) == changed
    assert (at(script, "Switch") + "Switch" in report) == changed
    assert ("Nothing to report" in report) != changed


def test_feeds_that_hold_several_tensors(rehearse):
    def script():
        pair = (
            tf.placeholder(tf.float32, [None, 2], "a"),
            tf.placeholder(tf.float32, [None, 2], "b"),
        )
        sparse = tf.sparse_placeholder(tf.float32, name="s")
        feeds = [
            {pair: (np.ones([1, 2]), np.ones([n, 2])), sparse: ([[0]] * n, [1] * n, [1])}
            for n in (1, 2)
        ]
        train(pair[0] + pair[1] + tf.reduce_sum(sparse.values), feeds)

    found = re.findall(r"(\S+) had the shapes (.*)", rehearse(script))
    assert found == [("b:0", "[1, 2], [2, 2]"), ("s/values:0", "[1], [2]")]


def test_the_last_batch_of_a_dataset(rehearse):
    def script():
        batches = tf.data.Dataset.from_tensor_slices(np.ones([10, 500], np.float32)).batch(4)
        train(tf.data.make_one_shot_iterator(batches).get_next(), [{}] * 3)

    report = rehearse(script)
    assert "note: If the last batch is smaller" in report
    assert at(script, "get_next") + "IteratorGetNext:0 has the shape" in report


@pytest.mark.skipif(not HAS_ADAPTER, reason="this Keras has no sessions")
def test_the_last_batch_of_a_dataset_under_keras(rehearse):
    def script():
        batches = tf.data.Dataset.from_tensor_slices((training_styles.X, training_styles.Y))
        training_styles.fitted(tf.keras, batches.batch(20), steps_per_epoch=2)

    assert "note: If the last batch is smaller" in rehearse(script)


def test_float64_is_named_where_it_begins(rehearse):
    def script():
        x = tf.placeholder(tf.float64, [2, 3])
        train(tf.cast(tf.square(x), tf.float32), [{x: np.ones([2, 3])}])

    found = re.findall(r"test_rehearsal.py:\d+: \w+", rehearse(script, status=1))
    assert found == [at(script, "placeholder") + "float64"]


def test_float64_labels_that_the_loss_casts_are_only_a_warning(rehearse):
    def script():
        labels = tf.data.make_one_shot_iterator(tf.data.Dataset.from_tensors(np.eye(2))).get_next()
        logits = tf.Variable(tf.ones([2, 2]))
        loss = tf.nn.softmax_cross_entropy_with_logits(labels=labels, logits=logits)
        step = tf.train.GradientDescentOptimizer(0.1).minimize(loss)
        with tf.Session() as session:
            session.run(logits.initializer)
            session.run(step)

    assert "warning: Huawei lists this type as unsupported" in rehearse(script)


def test_sessions_left_open(rehearse):
    kept = []

    def script():
        kept.append(tf.Session())
        tf.Session().run(tf.constant(1))
        tf.Session().close()

    found = re.findall(r"(test_rehearsal.py:\d+: )this session was never closed", rehearse(script))
    assert sorted(found) == [at(script, "kept"), at(script, "constant")]


def test_a_partial_run(rehearse):
    def script():
        weight = tf.Variable(1.0)
        with tf.control_dependencies([tf.train.AdamOptimizer().minimize(tf.square(weight))]):
            done = tf.constant(7)
        with tf.Session() as session:
            session.run(tf.global_variables_initializer())
            assert session.partial_run(session.partial_run_setup(done), done) == 7

    report = rehearse(script, status=1)
    assert "Rehearsed 1 training step on" in report
    assert "cannot trace a partial_run" in report


def test_the_toolkits_own_sessions_are_left_alone(rehearse):
    def script():
        x = tf.placeholder(tf.float64)
        session = open_session(tf.get_default_graph())
        for size in (1, 2):
            session.run(tf.matmul(x, x), {x: np.ones([size, size])})

    assert "ran no session" in rehearse(script)


def test_a_wrong_call_gets_tensorflows_own_error(rehearse):
    def script():
        x = tf.placeholder(tf.float32, [None])
        with tf.Session() as session:
            with pytest.raises(TypeError, match="None"):
                session.run([x, None])
            with pytest.raises(TypeError, match="Cannot interpret feed_dict key"):
                session.run(x, {"absent:0": 1})

    rehearse(script)


needs_tensorflow_1 = pytest.mark.skipif(not HAS_ADAPTER, reason="it has no Estimator or sessions")


@pytest.fixture
def v1_control_flow(monkeypatch):
    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", False)


def test_iterators_inside_a_branch_are_left_to_run(rehearse, v1_control_flow):
    def batch(rows):
        batches = tf.data.Dataset.from_tensor_slices(np.ones([rows, 4], np.float32)).batch(8)
        return tf.data.make_one_shot_iterator(batches).get_next()

    def script():
        training = tf.placeholder(tf.bool, [])
        train(tf.cond(training, lambda: batch(50), lambda: batch(20)), [{training: True}])

    report = rehearse(script)
    assert "Rehearsed 1 training step" in report
    assert "warning: v1 control flow works only while" in report


@pytest.mark.parametrize("is_own", [False, True])
def test_only_control_flow_that_the_script_wrote_is_reported(rehearse, v1_control_flow, is_own):
    def script():
        x = tf.placeholder(tf.float32, [None, 2])
        weights = tf.Variable(tf.ones([2, 1]))
        scores = tf.sigmoid(tf.matmul(x, weights))
        loss = tf.losses.log_loss(tf.ones_like(scores), scores, weights=scores)
        _, auc = tf.metrics.auc(tf.ones_like(scores), scores)
        own = tf.cond(loss > 1, lambda: loss, lambda: -loss) if is_own else []
        with tf.Session() as session:
            session.run([tf.global_variables_initializer(), tf.local_variables_initializer()])
            for rows in (2, 3):
                session.run([loss, auc, own], {x: np.ones([rows, 2])})

    report = rehearse(script, status=int(is_own))
    found = re.findall(r"(test_rehearsal.py:\d+: )(?:Switch|Merge)", report)
    assert found == ([at(script, "tf.cond")] if is_own else [])


@pytest.mark.slow
@needs_tensorflow_1
def test_an_estimator_on_numpy_input_fn_has_no_error(rehearse, v1_control_flow, tmp_path):
    def script():
        x, y = {"x": np.ones(10, np.float32)}, np.ones(10, np.int32)
        rows = tf.estimator.inputs.numpy_input_fn(x, y, batch_size=4, shuffle=True)
        model = tf.estimator.LinearClassifier([tf.feature_column.numeric_column("x")], tmp_path)
        specs = tf.estimator.TrainSpec(rows, max_steps=2), tf.estimator.EvalSpec(rows)
        tf.estimator.train_and_evaluate(model, *specs)

    assert "queue" not in rehearse(script)
    assert restriction_on_call("tf.estimator.inputs.numpy_input_fn") is None


def test_tf_train_batch_is_the_warning_that_migrate_gives(rehearse):
    def script():
        x = tf.train.batch([tf.ones([3])], 2)
        with tf.Session() as session:
            (runner,) = tf.get_collection(tf.GraphKeys.QUEUE_RUNNERS)
            for _ in range(2):
                session.run(runner.enqueue_ops)
            session.run(x)

    assert f"warning: {restriction_on_call('tf.train.batch').reason}\n" in rehearse(script)


@pytest.mark.parametrize("is_own", [False, True])
def test_only_a_test_for_nan_that_the_script_wrote_is_reported(rehearse, is_own):
    def script():
        (x,), norm = tf.clip_by_global_norm([tf.ones([2, 3])], 1.0)
        train(x, also=tf.is_finite(norm) if is_own else [])

    assert ("has no NaN" in rehearse(script, status=int(is_own))) == is_own


@pytest.mark.parametrize("kind", ["table", "table in mixed mode", "variable", "placeholder"])
def test_a_dataset_cannot_read_what_lives_on_the_card(rehearse, kind):
    def script():
        rows, feed = tf.data.Dataset.range(4), {}
        if kind.startswith("table"):
            pairs = tf.lookup.KeyValueTensorInitializer(np.arange(4), np.arange(4))
            rows = rows.map(tf.lookup.StaticHashTable(pairs, 0).lookup)
        elif kind == "variable":
            rows = rows.take(tf.Variable(2, dtype=tf.int64, use_resource=True))
        else:
            feed = {tf.placeholder(tf.int64, []): 2}
            rows = rows.take(*feed)
        iterator = tf.data.make_initializable_iterator(rows)
        config = tf.ConfigProto()
        entry = config.graph_options.rewrite_options.custom_optimizers.add(name="NpuOptimizer")
        entry.parameter_map["mix_compile_mode"].b = "mixed" in kind
        with tf.Session(config=config) as session:
            session.run([tf.global_variables_initializer(), tf.tables_initializer()])
            session.run(iterator.initializer, feed)

    fails = kind in ("table", "variable")
    assert (f"cannot read a {kind}" in rehearse(script, status=int(fails))) == fails


@pytest.mark.parametrize("join", [list, tf.group])
def test_initialisers_grouped_with_an_iterator(rehearse, join):
    def script():
        tf.Variable(1.0)
        iterator = tf.data.make_initializable_iterator(tf.data.Dataset.range(4))
        with tf.Session() as session:
            session.run(join([tf.global_variables_initializer(), iterator.initializer]))

    assert ("stay 0" in rehearse(script, status=int(join is tf.group))) == (join is tf.group)


class Ranks:
    """A model, and the ways in which a script may train it on several cards."""

    def __init__(self, source):
        if source == "dataset":
            rows = tf.data.Dataset.from_tensors(tf.ones([4, 3])).repeat()
            x, self.feed = tf.data.make_one_shot_iterator(rows).get_next(), {}
        else:
            x = tf.placeholder_with_default(tf.ones([4, 3]), [4, 3])
            self.feed = {x: np.ones([4, 3])} if source == "feed" else {}
        self.kernel = tf.Variable(tf.ones([3, 2]), name="kernel")
        self.table = tf.Variable(tf.ones([5, 2]), name="table")
        self.weights = [self.kernel, self.table]
        scores = tf.matmul(x, self.kernel) + tf.gather(self.table, [0, 1, 1, 4])
        self.loss = tf.reduce_mean(tf.square(scores))
        self.gradients = tf.gradients(self.loss, self.weights)
        self.adam = tf.train.AdamOptimizer(tf.placeholder_with_default(0.1, [], "rate"))
        self.feed["rate:0"] = 0.2

    def apply(self, gradients):
        return self.adam.apply_gradients(zip(gradients, self.weights), tf.Variable(0, name="count"))

    def wrapped(self):
        return hvd.DistributedOptimizer(self.adam).minimize(self.loss)

    def only_applied(self):
        hvd.DistributedOptimizer(self.adam)
        return self.apply(self.gradients)

    def clipped(self):
        return self.apply(tf.clip_by_global_norm(list(map(hvd.allreduce, self.gradients)), 1)[0])

    def by_hand(self):
        return self.kernel.assign_sub(hvd.allreduce(self.gradients[0]))

    def accumulated(self):
        total = tf.Variable(tf.zeros([3, 2]), trainable=False)
        total.assign_add(hvd.allreduce(self.gradients[0]))
        return self.adam.apply_gradients([(tf.identity(total), self.kernel)])

    def alone(self):
        return self.apply(self.gradients)

    def loss_fetched(self):
        return [self.apply(self.gradients), hvd.allreduce(self.loss)]

    def loss_minimised(self):
        return self.adam.minimize(hvd.allreduce(self.loss))

    def one_left_out(self):
        return self.apply([hvd.allreduce(self.gradients[0]), self.gradients[1]])

    def mixed_with_its_own(self):
        own = self.gradients[0]
        return self.apply([own + hvd.allreduce(own), hvd.allreduce(self.gradients[1])])


def train_ranks(step, source="feed", start=("initialise", "broadcast")):
    model = Ranks(source)
    fetches = step(model)
    ops = {
        "initialise": tf.global_variables_initializer(),
        "broadcast": hvd.broadcast_global_variables(0),
        "broadcast weights": hvd.broadcast_variables(model.weights, 0),
        "never assign": [hvd.broadcast(variable, 0) for variable in tf.global_variables()],
    }
    with tf.Session() as session:
        for name in start:
            session.run(ops[name])
        session.run(fetches, model.feed)


@pytest.mark.parametrize("source", ["feed", "dataset", "constant"])
@pytest.mark.parametrize(
    ("step", "unshared"),
    [
        (Ranks.wrapped, ""),
        (Ranks.only_applied, ""),
        (Ranks.clipped, ""),
        (Ranks.by_hand, ""),
        (Ranks.accumulated, ""),
        (Ranks.alone, "kernel, table"),
        (Ranks.loss_fetched, "kernel, table"),
        (Ranks.loss_minimised, "kernel, table"),
        (Ranks.one_left_out, "table"),
    ],
)
def test_every_gradient_must_pass_through_an_all_reduce(rehearse, step, unshared, source):
    report = rehearse(lambda: train_ranks(step, source), status=int(bool(unshared)), cards=8)
    assert "".join(re.findall("the gradient of: (.*)", report)) == unshared
    assert f"Rehearsed {int(not unshared)} training step" in report
    assert "as rank 0 of 8" in report


def test_a_gradient_may_not_also_pass_the_all_reduce_by(rehearse):
    report = rehearse(lambda: train_ranks(Ranks.mixed_with_its_own), status=1, cards=2)
    assert "the gradient of: kernel\n" in report


@pytest.mark.parametrize(
    ("start", "named"),
    [
        (["initialise"], "kernel, table, beta1_power"),
        (["initialise", "never assign"], "kernel, table, beta1_power"),
        (["initialise", "broadcast", "initialise"], "kernel, table, beta1_power"),
        (["initialise", "broadcast weights"], "beta1_power, beta2_power, kernel/Adam"),
    ],
)
def test_all_state_must_be_broadcast(rehearse, start, named):
    report = rehearse(lambda: train_ranks(Ranks.wrapped, start=start), status=1, cards=2)
    assert f"not broadcast before the first step: {named}" in report
    assert "all-reduce" not in report


def test_one_card_needs_neither(rehearse):
    assert "Nothing to report" in rehearse(lambda: train_ranks(Ranks.alone, start=["initialise"]))
