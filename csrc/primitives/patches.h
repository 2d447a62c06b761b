// An image as a factor of a product: a line for each window, along its taps and their channels.
#pragma once

#include "primitives/conv_geometry.h"
#include "primitives/tiles.h"

namespace ckconv::primitives {

// A place in a patch is the Digits of a tap's depth, height and width, and of a channel.
template <Type kType>
class Patches {
 public:
  struct Window {
    uint32_t pixel;  // Of the whole batch.
    Axes start;
  };

  // Of one group. `steps` lie between neighbouring taps, and may be negative.
  __device__ Patches(const void* data, uint32_t group, uint32_t groups, uint32_t channels,
                     const Axes& image, const Axes& taps, const Axes& steps,
                     const void* padding = zeros)
      : data_(static_cast<const Bits<kType>*>(data) + group * channels),
        padding_(padding),
        pixel_stride_(groups * channels),
        planes_(taps[0]),
        image_(image),
        steps_(steps),
        sizes_{{taps[1], taps[2], channels}},
        has_vectors_(channels % kWidth == 0 && takes_vectors(data)) {}

  __device__ bool has_vectors() const { return has_vectors_; }

  __device__ Window window(uint32_t image, const Axes& start) const {
    return {image_.flatten(image, start), start};
  }

  __device__ Digits place(uint32_t number) const { return Digits::of(number, sizes_); }
  __device__ void advance(Digits& place, const Digits& by) const { place.add(by, sizes_); }
  __device__ bool holds(const Digits& place) const { return place.outer < planes_; }

  __device__ static Axes tap_of(const Digits& place) {
    return {{place.outer, place.inner[0], place.inner[1]}};
  }

  __device__ static uint32_t channel_of(const Digits& place) { return place.inner[2]; }

  // A vector from `place` on for each of kCount windows. All are padding unless they `exist`.
  template <int kCount>
  __device__ void fetch(Vector<kType>* vectors, const Window* windows, Digits place,
                        bool in_vectors, bool exist = true) const {
    if (in_vectors) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) vectors[i] = load<Vector<kType>>(windows[i], place, exist);
      return;
    }
    if (takes_words<kType>(data_, sizes_[2]))
      return in_pieces<uint32_t, kCount>(vectors, windows, place, exist);
    in_pieces<Bits<kType>, kCount>(vectors, windows, place, exist);
  }

 private:
  static constexpr int kWidth = kVectorWidth<kType>;

  template <typename Piece, int kCount>
  __device__ void in_pieces(Vector<kType>* vectors, const Window* windows, Digits place,
                            bool exist) const {
    constexpr int kInPiece = sizeof(Piece) / sizeof(Bits<kType>);
    load_in_pieces<kType, Piece, kCount>(vectors, [&](auto& pieces) {
      constexpr int kPieces = sizeof(pieces[0]) / sizeof(Piece);
#pragma unroll
      for (int e = 0; e < kPieces; ++e) {
#pragma unroll
        for (int i = 0; i < kCount; ++i) pieces[i][e] = load<Piece>(windows[i], place, exist);
        advance(place, {0, {{0, 0, kInPiece}}});
      }
    });
  }

  template <typename Loaded>
  __device__ Loaded load(const Window& window, const Digits& place, bool exists) const {
    const Axes tap = tap_of(place);
    const Axes offset = Axes::each([&](int axis) { return tap[axis] * steps_[axis]; });
    const Axes at = Axes::each([&](int axis) { return window.start[axis] + offset[axis]; });
    const uint32_t pixel = window.pixel + image_.flatten(0, offset);
    const auto* from = data_ + channel_of(place) + uint64_t{pixel} * pixel_stride_;
    const bool is_inside = image_.holds(at), is_tap = holds(place);
    return load_or<Loaded>(exists & is_tap & is_inside, from, padding_);
  }

  const Bits<kType>* data_;
  const void* padding_;
  uint32_t pixel_stride_, planes_;
  Axes image_, steps_, sizes_;
  bool has_vectors_;
};

}  // namespace ckconv::primitives
