// The base of the ops that sum each channel over the pixels.
#pragma once

#include "ort/ops/checks.h"
#include "ort/ops/op.h"

namespace ckconv::ort {

class ChannelSumOp : public ImageOp {
 public:
  explicit ChannelSumOp(Attributes& attributes) : channels_(attributes.integer("channels")) {
    dtype = attributes.dtype("dtype");
    x_rank = attributes.length("to_last");
    check_permutations(attributes, x_rank - 2);
  }

 protected:
  void check_images(const char* name, const Shape& images) const {
    check_activation(name, images, x_rank, x_rank - 1, channels_);
    check_image_is_not_empty(name, images);
  }

  int64_t channels_;
};

}  // namespace ckconv::ort
