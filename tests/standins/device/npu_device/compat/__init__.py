import tensorflow.compat.v1 as tf


def enable_v1():
    tf.disable_v2_behavior()
