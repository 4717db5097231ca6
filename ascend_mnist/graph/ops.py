"""The families of TensorFlow ops. A list of ops that several files need belongs here."""

BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative", "Conv2DBackpropInput")
TRANSPOSED_CONVOLUTIONS = ("Conv2DBackpropInput", "Conv3DBackpropInputV2")
LAYERS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "Conv3D", "Einsum", *CONVOLUTIONS)
SHAPE_READERS = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")
BRANCHES = ("If", "StatelessIf", "Case", "StatelessCase")
WHILES = ("While", "StatelessWhile")
SWITCHES = ("Switch", "RefSwitch")
VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
