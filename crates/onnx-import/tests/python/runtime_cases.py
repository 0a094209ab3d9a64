"""Runs small models in onnxruntime, and writes them into a folder with the shapes it gave (cases.json).

These cover what the cases of the `onnx` package do not: `com.microsoft` operators, older opsets, bodies, and
the values that shape arithmetic computes.
"""

import itertools
import json
import math
import random
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped, unused-ignore]
from onnx import helper, parser

# A case is an opset, the inputs, and statements. The outputs are the values whose names start with `y`.
Case = tuple[int, str, str]

MS = "com.microsoft"
QKV = "float[2,5,16] q, float[2,5,16] k, float[2,5,16] v"
SCALE = "s = Constant<value = float {0.5}>() z = Constant<value = uint8 {1}>()"
TRUE = "t = Constant<value = bool {1}>()"


def ints(name: str, *values: int) -> str:
    return f"{name} = Constant<value = int64[{len(values)}] {{{','.join(map(str, values))}}}>() "


def scalar(name: str, value: int) -> str:
    return f"{name} = Constant<value = int64 {{{value}}}>() "


FUSED: list[Case] = [
    (17, "float[2,5,8] x, float[8,48] w, float[48] b", f"y = {MS}.Attention<num_heads=2>(x, w, b)"),
    (
        17,
        "float[2,5,8] x, float[8,40] w, float[40] b",
        f"y = {MS}.Attention<num_heads=2, qkv_hidden_sizes=[16,16,8]>(x, w, b)",
    ),
    (
        17,
        "float[2,5,8] x, float[8,48] w, float[48] b, float[2,2,2,3,8] p",
        f'y, y1 = {MS}.Attention<num_heads=2, unidirectional=1>(x, w, b, "", p)',
    ),
    (
        17,
        "uint8[2,5,8] x, uint8[8,24] w, float[24] b",
        f"{SCALE} y = {MS}.QAttention<num_heads=2>(x, w, b, s, s)",
    ),
    (
        17,
        "float[2,5,16] q, float[2,7,16] k, float[2,7,8] v",
        f"y = {MS}.MultiHeadAttention<num_heads=2>(q, k, v)",
    ),
    (
        17,
        "float[2,5,16] q, float[2,2,7,8] k, float[2,2,7,8] v",
        f"y = {MS}.MultiHeadAttention<num_heads=2>(q, k, v)",
    ),
    (
        17,
        f"{QKV}, float[2,2,3,8] pk, float[2,2,3,8] pv",
        f'y, y1, y2 = {MS}.MultiHeadAttention<num_heads=2>(q, k, v, "", "", "", pk, pv)',
    ),
    *(
        (
            17,
            f"{inputs}, float[1,2,{past},8] pk, float[1,2,{past},8] pv",
            (
                f"l = Constant<value = int32[1] {{3}}>() t = Constant<value = int32 {{4}}>() "
                f"y, y1, y2 = {MS}.GroupQueryAttention<num_heads=4, kv_num_heads=2>({operands}, pk, pv, l, t)"
            ),
        )
        for past in (3, 16)
        for inputs, operands in [
            ("float[1,1,32] q, float[1,1,16] k, float[1,1,16] v", "q, k, v"),
            ("float[1,1,64] q", 'q, "", ""'),
        ]
    ),
    (17, "float[2,5,16] x, int64[2,5] p, float[9,4] c", f"y = {MS}.RotaryEmbedding(x, p, c, c)"),
    (17, "float[2,5,8] x, float[8] g", f'y, "", "", y1 = {MS}.SkipLayerNormalization(x, x, g, g)'),
    (17, "float[2,5,8] x, float[8] g", f'y, "", "", y1 = {MS}.SkipSimplifiedLayerNormalization(x, x, g)'),
    (17, "float[2,5,8] x, float[8] g", "y, y1 = SimplifiedLayerNormalization(x, g)"),
    (
        17,
        "int32[2,5] i, float[9,8] e, float[8] g",
        f"y, y1, y2 = {MS}.EmbedLayerNormalization(i, i, e, e, e, g, g, i)",
    ),
    (
        17,
        "float[2,5,8] x, float[8] b",
        f"y = {MS}.Gelu(x) y1 = {MS}.FastGelu(x, b) y2 = {MS}.QuickGelu(x) y3 = {MS}.BiasGelu(x, b)",
    ),
    (
        17,
        "float[2,5,32] x, uint8[6,1,16] w, float[6] s",
        f"y = {MS}.MatMulNBits<K=32, N=6, bits=4, block_size=32>(x, w, s)",
    ),
    (
        17,
        "float[5,32] x, uint8[96] w, float[6] s",
        f"y = {MS}.MatMulBnb4<K=32, N=6, block_size=32, quant_type=1>(x, w, s)",
    ),
    (
        17,
        "uint8[6,16] w, int64[2,3] i, float[6,1] s",
        f"y = {MS}.GatherBlockQuantized<block_size=32>(w, i, s)",
    ),
    (17, "float[2,4,3] a, float[2,5,4] b", f"y = {MS}.FusedMatMul<transA=1, transB=1>(a, b)"),
    (17, "float[3,2,4] a, float[2,4,5] b", f"y = {MS}.FusedMatMul<transBatchA=1>(a, b)"),
    (
        17,
        "float[3,4] a, uint8[3,4] c, uint8[4,5] b",
        (
            f"{SCALE} y = {MS}.DynamicQuantizeMatMul(a, b, s) y1 = {MS}.MatMulIntegerToFloat(c, b, s, s) "
            f'y2 = {MS}.QGemm(c, s, z, b, s, z) y3 = {MS}.QGemm(c, s, z, b, s, z, "", s, z)'
        ),
    ),
    (
        17,
        "uint8[2,1,4] a, uint8[3,4] b",
        (
            f"{SCALE} y = {MS}.QLinearAdd(a, s, z, b, s, z, s, z) y1 = {MS}.QLinearSigmoid(a, s, z, s, z) "
            f"y2 = {MS}.QLinearConcat<axis=1>(s, z, a, s, z, a, s, z)"
        ),
    ),
    (
        17,
        "uint8[1,9,7,3] x, uint8[4,3,2,2] w",
        (
            f"{SCALE} y = {MS}.QLinearGlobalAveragePool<channels_last=1>(x, s, z, s, z) "
            f"y1 = {MS}.NhwcMaxPool<kernel_shape=[2,3], strides=[2,2]>(x) "
            f"y2 = {MS}.QLinearConv<channels_last=1>(x, s, z, w, s, z, s, z)"
        ),
    ),
]

OLD_OPSETS: list[Case] = [
    (9, "float[1,2,10,7] x", "s = Constant<value = float[4] {1,1,1.7,2.5}>() y = Upsample(x, s)"),
    (10, "float[1,2,10,7] x", "s = Constant<value = float[4] {1,1,0.7,2.5}>() y = Resize(x, s)"),
    (
        9,
        "float[4,1,6] x",
        (
            "y = Slice<starts=[1,-4], ends=[100,-1], axes=[0,2]>(x) y1 = Pad<pads=[1,0,0,0,2,3]>(x) y2, y3 = TopK<k=2>(x) "
            "y4 = Squeeze<axes=[1]>(x) y5 = Unsqueeze<axes=[0,4]>(x) y6, y7 = Split<axis=2, split=[2,4]>(x) "
            "y8 = ReduceSum<axes=[0], keepdims=0>(x) y9 = Clip<min=0.0>(x) y10 = Flatten<axis=3>(x) y11 = Dropout(x)"
        ),
    ),
    (
        9,
        "float[5,2,3] x, float[2,16,3] w, float[2,16,4] r",
        'y, y1, y2 = LSTM<hidden_size=4, direction="bidirectional">(x, w, r)',
    ),
    (
        8,
        "float[2,3] a, float[2,5,3] x",
        (
            "y, y1 = Scan<num_scan_inputs=1, body = b(float[3] s, float[3] i) => (float[3] o, float[3] p) "
            '{ o = Add(s, i) p = Neg(o) }>("", a, x)'
        ),
    ),
    (
        11,
        "float[2,3] x",
        (
            "y = ai.onnx.ml.Scaler<offset=[0.0], scale=[2.0]>(x) "
            "y1 = ai.onnx.ml.LinearRegressor<targets=2, coefficients=[1.0,1.0,1.0,1.0,1.0,1.0]>(x) "
            "y2, y3 = ai.onnx.ml.LinearClassifier<classlabels_ints=[0,1], coefficients=[1.0,1.0,1.0], intercepts=[0.0]>(x)"
        ),
    ),
]

BODIES: list[Case] = [
    (
        17,
        "float[1,3] x",
        (
            f"{scalar('n', 4)} {TRUE} y, y1 = Loop<body = b(int64 i, bool c, float[?,3] s) => "
            "(bool d, float[?,3] o, float[1,3] e) { d = Identity(c) o = Concat<axis=0>(s, x) e = Neg(x) }>(n, t, x)"
        ),
    ),
    (
        17,
        "float[3] x",
        (
            f"{scalar('n', 0)} {scalar('one', 1)} {scalar('end', 6)} {TRUE} "
            "m, y = Loop<body = b(int64 i, bool c, int64 k) => (bool d, int64 o, float[3] e) "
            '{ o = Add(k, one) d = Less(o, end) e = Neg(x) }>("", t, n)'
        ),
    ),
    (
        17,
        "float[5,3] x",
        (
            f"{scalar('n', 5)} {TRUE} e = SequenceEmpty() "
            "q = Loop<body = b(int64 i, bool c, seq(float[3]) s) => (bool d, seq(float[3]) o) "
            "{ d = Identity(c) r = Gather(x, i) o = SequenceInsert(s, r) }>(n, t, e) "
            "y = ConcatFromSequence<axis=1, new_axis=1>(q)"
        ),
    ),
    (
        17,
        "float[7,3] x",
        (
            f"{scalar('n', 3)} {scalar('last', -1)} q = SplitToSequence(x, n) y = SequenceAt(q, last) "
            "m = SequenceMap<body = b(float[?,3] a) => (float[3,?] o) { o = Transpose(a) }>(q) "
            "y1 = ConcatFromSequence<axis=1>(m)"
        ),
    ),
]

# Each computes `v` from the vectors `a` and `b`, which have four elements.
ARITHMETIC = [
    *(f"v = {op}(a, b)" for op in ("Add", "Sub", "Mul", "Div", "Mod", "Mod<fmod=1>", "Max", "Min")),
    *(f"v = {op}(a)" for op in ("Abs", "Neg", "Sign", "ReduceSum", "ReduceMax", "ReduceMin")),
    *(f"c = {op}(a, b) v = Where(c, a, b)" for op in ("Equal", "Less", "GreaterOrEqual")),
    *(
        f"f = Cast<to=1>(a) g = Cast<to=1>(b) h = Div(f, g) r = {op}(h) v = Cast<to=7>(r)"
        for op in ("Floor", "Ceil", "Round", "Identity")
    ),
    f"{ints('s', 2, 2)} m = Reshape(a, s) t = Transpose(m) {ints('f', -1)} v = Reshape(t, f)",
    f"{ints('i', -1, 0, 2)} v = Gather(a, i)",
    f"{ints('i', 3, -4, 1, 2)} v = ScatterElements(a, i, b)",
    f"{ints('s', -1)} {ints('e', -9)} {ints('x', 0)} {ints('p', -2)} v = Slice(a, s, e, x, p)",
    f"{ints('p', 1, -2)} v = Pad(a, p)",
    f"{scalar('x', 0)} v = CumSum(a, x)",
    f"{scalar('l', -2)} {scalar('h', 3)} v = Clip(a, l, h)",
    f"{ints('s', 1, 3)} l, r = Split(a, s) v = Concat<axis=0>(r, l)",
]


def value_cases(rng: random.Random) -> Iterator[Case]:
    """Shows each element of `v` as the length of a Range."""
    for statements in ARITHMETIC * 3:
        a, b = ([rng.choice([-7, -5, -2, -1, 1, 2, 3, 9]) for _ in range(4)] for _ in range(2))
        text = f"{ints('a', *a)} {ints('b', *b)} {statements} {ints('times', 4)} w = Tile(v, times) "
        text += scalar("low", -100) + scalar("step", 1)
        for at in range(4):
            text += f"{scalar(f'at{at}', at)} n{at} = Gather(w, at{at}) y{at} = Range(low, n{at}, step) "
        yield 17, "", text


def geometry_cases(rng: random.Random) -> Iterator[Case]:
    for _ in range(100):
        size, kernel, stride, dilation = (
            rng.randint(7, 20),
            rng.randint(2, 3),
            rng.randint(1, 4),
            rng.randint(1, 2),
        )
        window = f"strides=[{stride}], pads=[{rng.randrange(kernel)},{rng.randrange(kernel)}], dilations=[{dilation}]"
        pool = f"{window}, kernel_shape=[{kernel}], ceil_mode={rng.randrange(2)}"
        start, end, step = rng.randint(-25, 25), rng.randint(-25, 25), rng.choice([-3, -1, 1, 2])
        yield (
            rng.choice([12, 17, 22]),
            f"float[1,2,{size}] x, float[2,2,{kernel}] w",
            (
                f"y = Conv<{window}>(x, w) y1 = ConvTranspose<{window}>(x, w) y2 = MaxPool<{pool}>(x) "
                f"{ints('s', start)} {ints('e', end)} {ints('a', 2)} {ints('p', step)} y3 = Slice(x, s, e, a, p) "
                f"f = Constant<value = float[3] {{1,1,{rng.randint(2, 30) / 10}}}>() "
                "r = Constant<value = float[0] {}>() y4 = Resize(x, r, f)"
            ),
        )


def reduction_cases(rng: random.Random) -> Iterator[Case]:
    """Each element of the result becomes the length of an output."""
    reductions = ["Max", "Min", "Sum", "Prod", "Mean", "L1", "L2", "SumSquare"]
    for op in [*(f"Reduce{name}" for name in reductions), "ArgMax", "ArgMin", "CumSum"] * 8:
        dtype = rng.choice(["float", "int64"])
        values = ",".join(
            str(rng.randint(-6, 12) / 4 if dtype == "float" else rng.randint(-2, 3)) for _ in range(12)
        )
        text = f"c = Constant<value = {dtype}[2,3,2] {{{values}}}>() "
        shape, axes = [2, 3, 2], rng.sample(range(3), rng.randint(1, 2))
        if op == "CumSum":
            flags = f"exclusive={rng.randrange(2)}, reverse={rng.randrange(2)}"
            text += f"{scalar('a', axes[0] - 3)} r = CumSum<{flags}>(c, a) "
            axes = []
        elif op.startswith("Arg"):
            axes = axes[:1]
            text += f"r = {op}<axis={axes[0]}, select_last_index={rng.randrange(2)}>(c) "
        else:
            text += f"{ints('a', *axes)} r = {op}<keepdims={rng.randrange(2)}>(c, a) "
        text += f"{ints('flat', -1)} f = Reshape(r, flat) m = Abs(f) w = Cast<to=7>(m) "
        for at in range(math.prod(length for axis, length in enumerate(shape) if axis not in axes)):
            text += f"{ints(f'at{at}', at)} n{at} = Gather(w, at{at}) y{at} = ConstantOfShape(n{at}) "
        yield 18, "", text


def slice_cases() -> Iterator[Case]:
    extremes = [-(2**63), -(2**31), -9, -5, -1, 0, 4, 5, 2**31 - 2, 2**31 - 1, 2**31, 2**63 - 1]
    for step, start in itertools.product([-2, -1, 1, 3], extremes):
        text = f"{ints('s', start)} {ints('a', 0)} {ints('p', step)}"
        for at, end in enumerate(extremes):
            text += f"{ints(f'e{at}', end)} y{at} = Slice(x, s, e{at}, a, p) "
        yield 18, "float[5,2] x", text


def build(opset: int, inputs: str, statements: str) -> onnx.ModelProto:
    head = f'<ir_version: 10, opset_import: ["": {opset}, "{MS}": 1, "ai.onnx.ml": 1]>'
    model = parser.parse_model(f"{head} case ({inputs}) => () {{ {statements} }}")
    names = [name for node in model.graph.node for name in node.output if name.startswith("y")]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return model


def run(model: onnx.ModelProto) -> list[tuple[str, tuple[int, ...]]]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    feeds = {}
    for value in model.graph.input:
        declared = value.type.tensor_type
        shape = [dim.dim_value for dim in declared.shape.dim]
        feeds[value.name] = np.ones(shape, helper.tensor_dtype_to_np_dtype(declared.elem_type))
    return [(output.dtype.name, output.shape) for output in session.run(None, feeds)]


def main(folder: Path) -> None:
    rng = random.Random(4)
    cases = []
    generated = [*value_cases(rng), *geometry_cases(rng), *reduction_cases(rng), *slice_cases()]
    for number, case in enumerate([*FUSED, *OLD_OPSETS, *BODIES, *generated]):
        print(number, case, flush=True)
        model = build(*case)
        (folder / f"{number}.onnx").write_bytes(model.SerializeToString())
        cases.append({"name": str(number), "outputs": run(model)})
    (folder / "cases.json").write_text(json.dumps(cases))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
