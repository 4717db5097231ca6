"""Images and labels, in and out. Nothing here imports TensorFlow."""

BIN_DTYPES = ("float32", "float16", "uint8")  # the forms in which a converted model takes images
