/* RNN, GRU and LSTM of older opsets. */
#include "ir/onnx/node.h"

/* output_sequence only said whether Y might be left out. */
static void import_without_output_sequence(Node *node)
{
    node_drop_attr(node, "output_sequence");
    node_call_namesake(node);
}

DEFINE_IMPORT(NULL, RNN, 7, import_without_output_sequence);
DEFINE_IMPORT(NULL, GRU, 7, import_without_output_sequence);
DEFINE_IMPORT(NULL, LSTM, 7, import_without_output_sequence);
