// What the drawing knows of operators: their families, and what their operands are called.

// The first match counts, and in a fused node the earliest family among its operators.
const FAMILIES = [
  ["control", /^(If|Loop|Scan)$/],
  ["attention", /Attention|Rotary/],
  ["layer", /Conv|MatMul|Gemm|Einsum|Dense|LSTM|GRU|RNN|Tree|SVM|^Linear/],
  ["norm", /Norm|LRN|Softmax/],
  ["pool", /Pool|^Reduce|^Arg|Resize|TopK/],
  ["activation", /[er]lu$|Elu|Sigmoid|Tanh|Swish|Mish|^Soft|Clip|Erf/],
  ["quantize", /uantize|^Cast/],
  ["shape", /Shape|shape|Size|Flatten|queeze|Transpose|Concat|Split|Slice|Gather|Scatter/],
  ["shape", /Expand|Tile|Pad|Range|Identity|Sequence|Optional|ToSpace|ToDepth/],
];

export const familyOf = (ops) =>
  FAMILIES.find(([, pattern]) => ops.some((op) => pattern.test(op)))?.[0] ?? "math";

// The layout shows in the shapes, and in the details.
export const plainName = (op) => op.replaceAll("ChannelsLast", "");

const OPERANDS = [
  [/^Conv/, "X W B"],
  [/^MatMul$/, "A W"],
  [/^BiasAdd$/, "X B"],
  [/Normalization$/, "X scale B mean var"],
  [/^(Reshape|Expand)$/, "data shape"],
  [/^Gather/, "data indices"],
  [/^Slice$/, "data starts ends axes steps"],
  [/queeze$|^Reduce/, "data axes"],
  [/^Clip$/, "X min max"],
  [/^Pad$/, "data pads value axes"],
  [/^Concat$/, "#0"],
  [/^Split$/, "data split"],
  [/^Range$/, "start limit delta"],
  [/^Resize$/, "X roi scales sizes"],
  [/^Where$/, "condition X Y"],
  [/uantizeLinear$/, "X scale zero"],
  [/^(LSTM|GRU|RNN)$/, "X W R B lengths h c P"],
  [/^(Add|Sub|Mul|Div|Pow|Max|Min|Equal|Less|Greater|And|Or)$/, "A B"],
  [/^If$/, "condition then else"],
  [/^Loop$/, "trips condition body"],
  [/^Scan$/, "body"],
];

export const operandName = (op, index) =>
  OPERANDS.find(([pattern]) => pattern.test(op))?.[1].split(" ")[index] ??
  (index ? `#${index}` : "X");
