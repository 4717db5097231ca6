"""Takes a detector through a kit, to boxes in a photo's own pixels.

    python examples/detector.py photo.jpg

The first run writes detector_kit/, which needs TensorFlow. On a board, after
`bash detector_kit/run.sh`, the same command runs the .om, with PYTHONPATH=detector_kit.
"""

import os
import sys

import numpy as np

import ascend_mnist

KIT = "detector_kit"
SIDE, WINDOW, STRIDE = 128, 32, 8


def build_detector():
    """Returns a tiny detector of red squares. Like most detectors, it ends in NMS."""
    import tensorflow as tf

    # For each window, one convolution gives the share of red, and its moments in x and y.
    y, x = np.mgrid[:WINDOW, :WINDOW] + 0.5 - WINDOW / 2
    kernel = np.float32(np.stack([np.ones_like(x), x, y], -1)[:, :, None] / WINDOW**2)
    steps = np.arange(WINDOW / 2, SIDE - WINDOW / 2 + 1, STRIDE, dtype=np.float32)
    anchors = np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2)

    @tf.function(input_signature=[tf.TensorSpec([1, SIDE, SIDE, 3], name="image")])
    def detector(image):
        is_red = tf.nn.relu6(30 * (image[..., :1] - image[..., 1:2]) - 9) / 6
        windows = tf.reshape(tf.nn.conv2d(is_red, kernel, STRIDE, "VALID"), [-1, 3])
        share = windows[:, :1]
        centres = anchors + windows[:, 1:] / (share + 0.001)
        half_side = tf.sqrt(share) * WINDOW / 2
        boxes = tf.concat([centres - half_side, centres + half_side], 1, name="boxes")
        scores = tf.reduce_sum(share, 1, name="scores")
        return tf.gather(boxes, tf.image.non_max_suppression(boxes, scores, 10, 0.1, 0.1))

    return detector


def non_max_suppression(boxes, scores, most_overlap=0.1, least_score=0.1):
    """Lists the best box of each object. A box is x1, y1, x2, y2."""
    areas = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)
    waiting = np.argsort(-scores, kind="stable")[: np.sum(scores > least_score)]
    kept = []
    while len(waiting):
        best, others = waiting[0], waiting[1:]
        kept.append(best)
        top_left = np.maximum(boxes[best, :2], boxes[others, :2])
        bottom_right = np.minimum(boxes[best, 2:], boxes[others, 2:])
        shared = np.prod((bottom_right - top_left).clip(0), axis=1)
        waiting = others[shared / (areas[best] + areas[others] - shared) <= most_overlap]
    return kept


def main(photo):
    if not os.path.exists(KIT):
        # kit cuts the graph in front of NMS. Letterboxing pads a photo, so that shapes stay true.
        pictures = {"source": photo, "fit": "letterbox", "mean": 0, "std": 255}
        ascend_mnist.kit(build_detector(), KIT, soc_version="Ascend310B4", **pictures)

    model = ascend_mnist.load(KIT)
    boxes, scores = model(photo)
    for index in non_max_suppression(boxes, scores):
        left, top, right, bottom = model.preparation.to_photo(boxes[index], photo)
        print(f"({left:.0f}, {top:.0f}) to ({right:.0f}, {bottom:.0f}): {scores[index]:.2f}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
