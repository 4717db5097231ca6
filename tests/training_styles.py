"""A training script in many styles: python training_styles.py STYLE...

Each style trains for STEPS steps from a fixed seed, with nothing for a rehearsal to report, and
prints its weights. It knows nothing of ascend_mnist.
"""

import sys
import tempfile
import threading

import numpy as np
import tensorflow.compat.v1 as tf

STEPS = 4
X = np.random.RandomState(0).rand(8 * STEPS, 3).astype(np.float32)
Y = X.sum(axis=1, keepdims=True)


def model(x=None, y=None):
    """With dropout, whose random numbers change if anything adds an op to the graph."""
    if x is None:
        x, y = tf.constant(X[:8]), tf.constant(Y[:8])
    weights = tf.Variable(tf.random_normal([3, 1]), name="weights")
    loss = tf.reduce_mean(tf.square(tf.matmul(tf.nn.dropout(x, rate=0.25), weights) - y))
    tf.summary.scalar("loss", loss)
    step = tf.train.get_or_create_global_step()
    return weights, loss, tf.train.AdamOptimizer(0.1).minimize(loss, step)


def dataset():
    return tf.data.Dataset.from_tensor_slices((X, Y)).batch(8, drop_remainder=True)


def session_run():
    x, y = tf.placeholder(tf.float32, [None, 3], "x"), tf.placeholder(tf.float32, [None, 1])
    weights, loss, train = model(x, y)
    with tf.Session("", None, tf.ConfigProto(intra_op_parallelism_threads=1)) as session:
        tf.global_variables_initializer().run()
        for rows in np.split(np.arange(len(X)), STEPS):
            session.run({"a": [train, loss]}, {"x:0": X[rows].tolist(), y: Y[rows]})
        return weights.eval()


def to_the_end_of_a_dataset():
    weights, _, train = model(*tf.data.make_one_shot_iterator(dataset()).get_next())
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        try:
            while True:
                session.run(train)
        except tf.errors.OutOfRangeError:
            return session.run(weights)


def interactive():
    weights, _, train = model()
    session = tf.InteractiveSession()
    tf.global_variables_initializer().run()
    for _ in range(STEPS):
        train.run()
    result = weights.eval()
    session.close()
    return result


def make_callable():
    weights, loss, train = model()
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        step = session.make_callable([loss, train])
        return [step()[0] for _ in range(STEPS)], session.run(weights)


class TracingHook(tf.train.SessionRunHook):
    def before_run(self, run_context):
        return tf.train.SessionRunArgs([], options=tf.RunOptions(trace_level="FULL_TRACE"))

    def after_run(self, run_context, run_values):
        assert run_values.run_metadata.step_stats.dev_stats
        assert not run_values.run_metadata.partition_graphs


def monitored():
    _, loss, train = model()
    hooks = [TracingHook(), tf.train.StopAtStepHook(STEPS)]
    losses = []
    with tempfile.TemporaryDirectory() as folder:
        options = {"checkpoint_dir": folder, "hooks": hooks, "save_summaries_steps": 2}
        with tf.train.MonitoredTrainingSession(**options) as session:
            while not session.should_stop():
                losses.append(session.run([loss, train])[0])
    return losses


def supervisor():
    weights, _, train = model()
    with tf.train.Supervisor().managed_session() as session:
        for _ in range(STEPS):
            session.run(train)
        return session.run(weights)


def session_per_epoch():
    weights, _, train = model()
    saver = tf.train.Saver()
    with tempfile.TemporaryDirectory() as folder:
        for epoch in range(STEPS):
            with tf.Session() as session:
                session.run(tf.global_variables_initializer())
                if epoch:
                    saver.restore(session, f"{folder}/model")
                session.run(train)
                saver.save(session, f"{folder}/model")
                result = session.run(weights)
    return result


def threads():
    weights, _, train = model()
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        for _ in range(STEPS):
            worker = threading.Thread(target=session.run, args=[train])
            worker.start()
            worker.join()
        return session.run(weights)


def estimator():
    def model_fn(features, labels, mode):
        _, loss, train = model(features, labels)
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train)

    with tempfile.TemporaryDirectory() as folder:
        trained = tf.estimator.Estimator(model_fn, folder, tf.estimator.RunConfig(tf_random_seed=1))
        return trained.train(dataset).evaluate(dataset)["loss"]


def fitted(keras, *data, **options):
    layers = [keras.layers.Dense(1, input_shape=(3,), kernel_initializer="ones")]
    network = keras.Sequential(layers)
    network.compile("adam", "mse", metrics=["mae"])
    network.fit(*data, shuffle=False, verbose=0, **options)
    return network.evaluate(X, Y, batch_size=8, verbose=0)


def tf_keras():
    return fitted(tf.keras, X, Y, batch_size=8)


def tf_keras_on_a_dataset():
    return fitted(tf.keras, dataset(), steps_per_epoch=STEPS)


def standalone_keras():
    import keras

    return fitted(keras, X, Y, batch_size=8)


def main(argv):
    tf.disable_v2_behavior()
    for style in argv[1:]:
        with tf.Graph().as_default():
            tf.set_random_seed(tf.flags.FLAGS.seed)
            print(style, globals()[style]())
        if style.startswith("tf_keras"):
            tf.keras.backend.clear_session()


if __name__ == "__main__":
    tf.flags.DEFINE_integer("seed", None, "The seed.")
    tf.app.run(main, sys.argv)
