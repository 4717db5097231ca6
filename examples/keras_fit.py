"""Trains with compile and fit on TensorFlow 1.15 or 2.6.5: python examples/keras_fit.py [OUT.pb]"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # the checkout, for its data

import tensorflow.compat.v1 as tf

import ascend_mnist

ascend_mnist.use_npu()  # the one line
tf.disable_v2_behavior()  # so that Keras trains in a session
if not hasattr(tf.keras.backend, "get_session"):
    sys.exit("This Keras cannot train in a session. Use TensorFlow 1.15 or 2.6.5.")

# It divides 55,000 and 10,000. A smaller last batch would make the card compile again.
BATCH = 100
output = sys.argv[1] if len(sys.argv) > 1 else "keras_fit.pb"
data = ascend_mnist.load_dataset()

model = tf.keras.Sequential(
    [
        tf.keras.layers.InputLayer((28, 28, 1), name="images"),
        tf.keras.layers.Conv2D(16, 5, strides=2, padding="same", activation="relu"),
        tf.keras.layers.Flatten(),
        tf.keras.layers.Dense(10, activation="softmax", name="probabilities"),
    ]
)
model.compile(tf.keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy", ["accuracy"])
model.fit(data.train.images / 255, data.train.labels, batch_size=BATCH, verbose=2)

_, accuracy = model.evaluate(data.test.images / 255, data.test.labels, BATCH, verbose=0)
print(f"Test accuracy: {accuracy:.2%}")

ascend_mnist.fix(model, output)
print(f"Wrote {output}")
