"""The facts of MNIST, for the code that is about MNIST itself. Other data brings its own."""

SIDE = 28
SHAPE = (SIDE, SIDE, 1)
DIGITS = tuple("0123456789")
