"""The families of TensorFlow ops. A list of ops that several files need belongs here."""

# Inputs and variables
PLACEHOLDERS = ("Placeholder", "PlaceholderWithDefault")
VARIABLES = ("Variable", "VariableV2", "VarHandleOp")

# Layers
BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative", "Conv2DBackpropInput")  # those in 2-D
TRANSPOSED_CONVOLUTIONS = ("Conv2DBackpropInput", "Conv3DBackpropInputV2")
MATRIX_PRODUCTS = ("MatMul", "BatchMatMul", "BatchMatMulV2")
LAYERS = (*MATRIX_PRODUCTS, *CONVOLUTIONS, "Conv3D", "Conv3DBackpropInputV2", "Einsum")

# Element by element, with broadcasting
ADDS = ("Add", "AddV2")
DIVISIONS = ("Div", "RealDiv")
ARITHMETIC = (*ADDS, "Sub", "Mul", *DIVISIONS, "Maximum", "Minimum")
INEQUALITIES = ("Greater", "GreaterEqual", "Less", "LessEqual")
COMPARISONS = (*INEQUALITIES, "Equal", "NotEqual")
ELEMENTWISE = (
    *ARITHMETIC,
    *COMPARISONS,
    *("DivNoNan", "FloorDiv", "FloorMod", "Pow", "SquaredDifference"),
)
SELECTS = ("Select", "SelectV2")

# Ops that pass values on and compute nothing
IDENTITIES = (
    *("Identity", "IdentityN", "RefIdentity", "Snapshot", "DeepCopy", "GuaranteeConst"),
    *("StopGradient", "PreventGradient", "DebugGradientIdentity"),
)
RESHAPES = ("Reshape", "Squeeze", "ExpandDims")
MOVES = (*RESHAPES, "Transpose", "Slice", "StridedSlice", "Tile", "BroadcastTo")  # of input 0
SPLITS = ("Split", "SplitV", "Unpack")
JOINS = ("ConcatV2", "Pack")
GATHERS = ("Gather", "GatherV2")

# Ops that need only the shape of their input
SHAPE_OPS = ("Shape", "ShapeN", "Size", "Rank")
SHAPE_READERS = (*SHAPE_OPS, "ZerosLike", "OnesLike")

# Control flow that calls functions
CALLS = ("PartitionedCall", "StatefulPartitionedCall")
BRANCHES = ("If", "StatelessIf", "Case", "StatelessCase")
WHILES = ("While", "StatelessWhile")
FUNCTIONAL_CONTROL_FLOW = (*BRANCHES, *WHILES, "For")

# TensorFlow 1's control flow
SWITCHES = ("Switch", "RefSwitch")
MERGES = ("Merge", "RefMerge")
ENTERS = ("Enter", "RefEnter")
EXITS = ("Exit", "RefExit")
NEXT_ITERATIONS = ("NextIteration", "RefNextIteration")
V1_CONTROL_FLOW = (*SWITCHES, *MERGES, *ENTERS, *EXITS, *NEXT_ITERATIONS, "LoopCond")
LOOPS = ("LoopCond", *WHILES, "For")  # each loop, in either form, has one of these

# Non-maximum suppression
NMS = (
    *("NonMaxSuppression", "NonMaxSuppressionV2", "NonMaxSuppressionV3", "NonMaxSuppressionV4"),
    *("NonMaxSuppressionV5", "NonMaxSuppressionWithOverlaps", "CombinedNonMaxSuppression"),
)
