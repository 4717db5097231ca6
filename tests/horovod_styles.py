"""A Horovod script in several styles: python horovod_styles.py STYLE...

Each rank starts from weights of its own, and takes its part of every batch. Rank 0 prints the
trained weights as JSON.
"""

import json
import sys
import tempfile

import numpy as np
import tensorflow.compat.v1 as tf

import ascend_mnist.distributed as hvd

tf.disable_v2_behavior()
hvd.init()
STEPS, BATCH = 4, 8 // hvd.size()
random = np.random.RandomState(0)


def own_part(values):
    """Rows of the shape [STEPS, 8, ...] become this rank's, one step after another."""
    return np.concatenate(np.split(values, hvd.size(), axis=1)[hvd.rank()])


X = own_part(random.rand(STEPS, 8, 3).astype(np.float32))
IDS = own_part(random.randint(5, size=(STEPS, 8)))
Y = X.sum(axis=1, keepdims=True)


def start_values(*shape):
    return np.random.RandomState(hvd.rank()).rand(*shape).astype(np.float32)


def model(x, ids, y):
    """With a sparse gradient, and clipping, which must see the average."""
    kernel = tf.Variable(start_values(3, 1), name="kernel")
    table = tf.Variable(start_values(5, 1), name="table")
    loss = tf.reduce_mean(tf.square(tf.matmul(x, kernel) + tf.gather(table, ids) - y))
    optimizer = hvd.DistributedOptimizer(tf.train.AdagradOptimizer(0.1))
    (gradient, _), sparse_pair = optimizer.compute_gradients(loss, [kernel, table])
    pairs = [(tf.clip_by_norm(gradient, 0.5), kernel), sparse_pair]
    return [kernel, table], loss, optimizer.apply_gradients(pairs, tf.train.get_global_step())


def session():
    inputs = [tf.placeholder(each.dtype, each[:BATCH].shape) for each in (X, IDS, Y)]
    weights, _, train = model(*inputs)
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        session.run(hvd.broadcast_global_variables(0))
        for rows in np.split(np.arange(len(X)), STEPS):
            session.run(train, dict(zip(inputs, (X[rows], IDS[rows], Y[rows]))))
        return session.run(weights)


def estimator():
    def input_fn():
        return tf.data.Dataset.from_tensor_slices(((X, IDS), Y)).batch(BATCH, drop_remainder=True)

    def model_fn(features, labels, mode):
        _, loss, train = model(*features, labels)
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train)

    with tempfile.TemporaryDirectory() as folder:
        trained = tf.estimator.Estimator(model_fn, folder)
        trained.train(input_fn, [hvd.BroadcastGlobalVariablesHook(0)])
        return [trained.get_variable_value(name) for name in ("kernel", "table")]


def fitted(keras, fit):
    """With no metric, for which Huawei's own callback broadcasts nothing."""
    start = keras.initializers.Constant(0.1 + hvd.rank())
    network = keras.Sequential([keras.layers.Dense(1, input_shape=(3,), kernel_initializer=start)])
    network.compile(hvd.DistributedOptimizer(keras.optimizers.SGD(0.1, 0.9)), "mse")
    callbacks = [
        hvd.callbacks.BroadcastGlobalVariablesCallback(0),
        hvd.callbacks.MetricAverageCallback(),
    ]
    history = fit(network, callbacks=callbacks, shuffle=False, verbose=0)
    return [*network.get_weights(), history.history["loss"]]


def on_arrays(network, **options):
    return network.fit(X, Y, batch_size=BATCH, **options)


def tf_keras():
    return fitted(tf.keras, on_arrays)


def tf_keras_on_a_generator():
    batches = (pair for pair in zip(np.split(X, STEPS), np.split(Y, STEPS)))
    options = {"steps_per_epoch": STEPS, "workers": 0}
    return fitted(tf.keras, lambda network, **more: network.fit(batches, **options, **more))


def standalone_keras():
    import keras

    return fitted(keras, on_arrays)


results = {}
for style in sys.argv[1:]:
    with tf.Graph().as_default():
        results[style] = np.concatenate(list(map(np.ravel, globals()[style]()))).tolist()
if hvd.rank() == 0:
    print(json.dumps(results))
