// All that an instance needs. It is precompiled once for each compiler and target.
#pragma once

#include "ck/conv_backward_data.h"
#include "ck/conv_backward_weight.h"
#include "ck/conv_forward.h"
#include "ck/quantized_conv.h"

namespace ckconv {

// Nothing calls it. What it instantiates is in the precompiled header, and so costs no instance.
__device__ inline void instantiate_descriptors(const ConvArguments& args, const Phase& phase) {
  locate(make_patches<2>(args), 0, 0);
  locate(make_phase_filters<2>(args, phase), 0, 0);
  locate(make_matrix(0, 0, 0), 0, 0);
}

}  // namespace ckconv
