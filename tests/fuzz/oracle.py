"""What each operator should give, by ONNX Runtime, and how far a right answer may be from that.

Every tensor has a shaken twin, worked out from operands with rounding-sized noise in them. An
operator whose twin drifts is ill-conditioned and is rejected, so one tight tolerance fits all.
"""

import copy
import math
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import onnxruntime
from onnx import helper, parser

# As fractions of a tensor's largest element, by the bytes of the float type.
_NOISE = {2: 5e-4, 4: 2e-7, 8: 1e-15}
_TOLERANCE = {2: 1e-2, 4: 2e-5, 8: 1e-12}
_MOST_DRIFT = 0.2  # of the tolerance
_LARGEST = 1e3

_MOVING = {
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"),
    *("Concat", "Split", "Slice", "Pad", "Gather", "GatherElements", "GatherND", "Where"),
    *("ScatterND", "ScatterElements", "DepthToSpace", "SpaceToDepth", "Trilu", "Compress"),
    *("Neg", "Abs", "Shape"),
}
_STEPPED = {"Floor", "Ceil", "Round", "Sign", "TopK"}
_CHOOSING = {"Relu", "Clip", "Min", "Max", "MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin"}
_EXACT = _MOVING | _STEPPED | _CHOOSING | {"Cast", "DequantizeLinear"}
_ROUNDED_ONCE = {"Add", "Sub", "Mul", "Div", "Sqrt", "Cast"}
_COMPARING = {"Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"}
_BROADCASTING = _COMPARING | {
    *("Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Where", "MatMul"),
    *("And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor"),
}
# The specification leaves NaN open for most of the others, and ONNX Runtime's kernels differ.
_DEFINED_FOR_NAN = (_MOVING | _ROUNDED_ONCE | _STEPPED - {"TopK", "Sign"}) | {
    *_COMPARING,
    *("IsNaN", "IsInf", "Min", "Max"),
    *("ReduceSum", "ReduceMean", "CumSum", "MatMul", "Conv", "AveragePool", "Exp", "LeakyRelu"),
}


class Rejected(Exception):
    """The operator does not suit these operands. The generator tries something else."""


def require(condition):
    if not condition:
        raise Rejected


@dataclass(eq=False)
class Tensor:
    name: str
    values: list  # one array for each run of the model
    shaken: list
    tolerance: float = 0.0  # 0: every correct compiler gives these very values
    constant: bool = False

    def __post_init__(self):
        self.dtype, self.rank = self.values[0].dtype, self.values[0].ndim
        self.is_float = self.dtype.kind == "f"
        sizes = zip(*(array.shape for array in self.values), strict=True)
        # A size that differs from run to run is the tuple of what it is in each.
        self.shape = tuple(size if len(set(size)) > 1 else size[0] for size in sizes)
        self.size = max(array.size for array in self.values)
        self.is_finite = not self.is_float or all(np.isfinite(a).all() for a in self.values)

    def port(self, shape=None):
        kind = helper.np_dtype_to_tensor_dtype(self.dtype)
        return helper.make_tensor_value_info(self.name, kind, shape)


def make_model(nodes, inputs, outputs, constants=()):
    ports = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph(nodes, "graph", inputs, ports, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def broadcasts(first, second):
    return all(a == b or 1 in (a, b) for a, b in zip(first[::-1], second[::-1], strict=False))


def largest(array):
    return float(np.abs(array[np.isfinite(array)]).max(initial=1))


def differences(got, want, tolerance):
    """Where two arrays of one shape disagree."""
    if not tolerance:
        return (got != want) & ((got == got) | (want == want))
    return ~np.isclose(got, want, rtol=0, atol=tolerance * largest(want), equal_nan=True)


def evaluate(node, operands, random, exact=None):
    """The node's results. `exact` overrides what its type says of rounding."""
    kind = node.op_type
    require(kind in _DEFINED_FOR_NAN or all(x.is_finite for x in operands))
    require(_is_valid(node, operands))
    require(kind not in _BROADCASTING or _broadcast_size(kind, operands) < 1e6)
    inherited = 0 if kind == "Shape" else max(x.tolerance for x in operands)
    if kind.startswith("Reduce") and operands[0].dtype.kind in "iu":
        node.doc_string = str(min(np.iinfo(operands[0].dtype).max, 2**53))  # for `_guarded`
    run = _runner(node, operands)
    plain = run([x.values for x in operands])
    shaken = run([x.shaken for x in operands]) if inherited else plain
    results = []
    for name, values, twins in zip(node.output, plain, shaken, strict=True):
        require(len({array.ndim for array in values}) == 1)
        result = Tensor(name, values, twins)
        if result.is_float and kind not in _STEPPED:
            result.tolerance = inherited
            narrows = kind == "Cast" and inherited
            if narrows or not (kind in _EXACT if exact is None else exact):
                _shake(result, kind, operands[0], random)
            _require_well_conditioned(result, operands)
        else:
            require(not inherited)  # a rounding error could land on the other side of a step
        results.append(result)
    return results


def _is_valid(node, operands):
    """ONNX Runtime accepts some empty operands that the specification does not."""
    if node.op_type not in ("MatMul", "Reshape"):
        return True
    for a, b in zip(operands[0].values, operands[1].values, strict=True):
        if node.op_type == "Reshape":
            copied = [a.shape[axis] if n == 0 and axis < a.ndim else n for axis, n in enumerate(b)]
            if -1 in copied and 0 in copied:  # the -1 could be any size
                return False
        elif not broadcasts(a.shape[:-2], b.shape[:-2]):
            return False
    return True


def _broadcast_size(kind, operands):
    """Known ahead, since a column times a row could fill the machine's memory."""
    shapes = [[int(np.max(size)) for size in x.shape[::-1]] for x in operands]
    if kind == "MatMul":  # the depth is summed away
        shapes = [1, *shapes[0][1:]], [*shapes[1][:1], 1, *shapes[1][2:]]
    return math.prod(map(max, zip_longest(*shapes, fillvalue=1)))


def _guarded(nodes):
    """The nodes, and others that fail the run if an integer reduction may pass its limit.

    ONNX Runtime reduces integers in doubles and saturates, where ONNX's reference wraps. Only a
    check within the graph sees every trip of a loop.
    """
    guarded = []
    for node in map(copy.deepcopy, nodes):
        for body in (each.g for each in node.attribute if each.HasField("g")):
            inner = _guarded(body.node)
            del body.node[:]
            body.node.extend(inner)
        guarded.append(node)
        if node.doc_string:
            (x, *axes), y = node.input, node.output[0]
            bound = node.op_type if node.op_type in _CHOOSING else "ReduceL1"
            guarded += parser.parse_graph(f"""guard () => () {{
                {y}_real = Cast<to = 11>({x})
                {y}_bounds = {bound}({", ".join([f"{y}_real", *axes])})
                {y}_sizes = Abs({y}_bounds)
                {y}_limit = Constant<value = double[1] {{{node.doc_string}}}>()
                {y}_over = Greater({y}_sizes, {y}_limit)
                {y}_index = Cast<to = 7>({y}_over)
                {y}_fails = Gather({y}_limit, {y}_index)
            }}""").node
    return guarded


def _runner(node, operands):
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    ports = [x.port([None] * x.rank) for x in dict.fromkeys(operands)]
    model = make_model(_guarded([node]), ports, node.output).SerializeToString()
    names = [x.name for x in operands]
    try:
        session = onnxruntime.InferenceSession(model, settings, enable_fallback=False)
    except Exception as error:  # its errors have no common base
        raise Rejected from error

    def run(arrays):
        feeds = [dict(zip(names, one, strict=True)) for one in zip(*arrays, strict=True)]
        try:
            answers = [session.run(None, feed) for feed in feeds]
        except Exception as error:
            raise Rejected from error
        return [[np.array(array) for array in result] for result in zip(*answers, strict=True)]

    return run


def _shake(result, kind, first, random):
    result.tolerance = max(result.tolerance, _TOLERANCE[result.dtype.itemsize])
    twins = []
    for twin, operand in zip(result.shaken, first.values, strict=True):
        scale = np.where(np.isfinite(twin), twin, 0) if kind in _ROUNDED_ONCE else largest(twin)
        if kind in ("ReduceSum", "MatMul", "Gemm", "Conv") and twin.size:  # terms may cancel
            terms = operand.size / twin.size if kind == "ReduceSum" else 1
            scale = max(scale, largest(operand) * terms**0.5)
        noise = random.uniform(-0.5, 0.5, twin.shape)
        noise = (noise + np.copysign(0.5, noise)) * _NOISE[result.dtype.itemsize]
        twins.append(np.asarray(twin + noise * scale, twin.dtype))
    result.shaken = twins


def _require_well_conditioned(result, operands):
    require(result.is_finite or not all(x.is_finite for x in operands))
    for value, twin in zip(result.values, result.shaken, strict=True):
        require(largest(value) <= _LARGEST)
        require(not differences(twin, value, _MOST_DRIFT * result.tolerance).any())
