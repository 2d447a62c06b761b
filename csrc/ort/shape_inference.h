// Tells the runtime a node's output type and shape when the model is opened.
#pragma once

#include "ort/ops/op.h"

namespace ckconv::ort {

// Stays silent about a bad node: its kernel reports the fault, and knows the node's name.
void infer_outputs(const OpType& type, OrtShapeInferContext* context);

}  // namespace ckconv::ort
