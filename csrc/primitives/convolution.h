// Dense and grouped convolutions as tiled products. The grid's y counts the splits of the sum.
//
// Each kernel sees for itself whether its channels and addresses allow vectors.
#pragma once

#include "primitives/coding.h"
#include "primitives/patches.h"
#include "primitives/product.h"

namespace ckconv::primitives {

struct ConvShape {
  ConvGeometry geometry;
  uint32_t groups;
  uint32_t channels, filters;  // Of a group: those of the large image, and of the small one.
  uint32_t splits;
};

// Neighbouring workgroups take the same rows, which then come from the cache.
template <int kRows, int kColumns>
struct TileCorner {
  uint32_t column, group, row;

  __device__ TileCorner(uint32_t number, uint32_t groups, uint32_t columns)
      : column(split_off(number, ceil_div<uint32_t>(columns, kColumns)) * kColumns),
        group(split_off(number, groups)),
        row(number * kRows) {}
};

// The result of a forward or backward-data product, or a slab like it for each split.
template <Type kType>
class ConvResult {
 public:
  __device__ ConvResult(const EpilogueFor<kType>& epilogue, uint32_t pixels, uint32_t groups,
                        uint32_t columns)
      : epilogue_(epilogue), pixels_(pixels), channels_(groups * columns), columns_(columns) {}

  __device__ bool has_vectors() const { return epilogue_.is_aligned() && columns_ % 8 == 0; }

  template <int kWidth>
  __device__ void store(uint32_t pixel, uint32_t channel,
                        const Lanes<kWidth, Sum<kType>>& sums) const {
    const int64_t row = int64_t{workgroup_y()} * pixels_ + pixel;
    epilogue_.store(sums, channel, row * channels_ + channel);
  }

 private:
  const EpilogueFor<kType>& epilogue_;
  uint32_t pixels_, channels_, columns_;
};

// The small image's pixels by a group's filters, summed over the taps and its channels.
template <Type kType, int kRows, int kColumns, int kStepBytes>
struct ConvForward {
  static constexpr int kThreads = kTileThreads;
  static constexpr int kLeastResident = kIsQuantized<kType> || kRows + kColumns >= 256 ? 2 : 3;
  using Core = Product<kType, kRows, kColumns, kStepBytes>;
  using Rows = typename Core::RowShare;

  const void *x, *w;
  ConvShape shape;
  EpilogueFor<kType> epilogue;

  __device__ void run() const {
    const ConvGeometry& geometry = shape.geometry;
    const TileCorner<kRows, kColumns> corner(workgroup_x(), shape.groups, shape.filters);
    const uint32_t rows = geometry.batch * geometry.small.volume();
    const uint32_t depth = geometry.filter.volume() * shape.channels;
    const uint32_t first_filter = corner.group * shape.filters + corner.column;
    const auto span = Core::own_split(depth, shape.splits);

    const Coding<kType> coding(epilogue, first_filter);
    const Patches<kType> patches(x, corner.group, shape.groups, shape.channels, geometry.large,
                                 geometry.filter, geometry.dilations, coding.padding());
    typename Patches<kType>::Window windows[Rows::kCount];
#pragma unroll
    for (int i = 0; i < Rows::kCount; ++i) {
      const uint32_t row = lesser(corner.row + Rows::line(false, i), rows - 1);
      const Digits pixel = Digits::of(row, geometry.small);
      windows[i] = patches.window(pixel.outer, geometry.window_start(pixel.inner));
    }
    const StridedFactor<kType> weights(w, int64_t{first_filter} * depth,
                                       {shape.filters - corner.column, depth}, {depth, 1}, false);

    Core core(coding);
    Digits place = patches.place(span.begin + Rows::depth(false));
    const Digits step = patches.place(Core::kDepth);
    const auto fetch = [&](Rows& a, auto& b, uint32_t first, bool in_vectors) {
      weights.fetch(b, 0, first, in_vectors);
      patches.template fetch<Rows::kCount>(a.vectors, windows, place, in_vectors);
      patches.advance(place, step);
    };
    core.sum(span, false, false, patches.has_vectors() && weights.has_vectors(), fetch);

    const ConvResult<kType> y(epilogue, rows, shape.groups, shape.filters);
    core.store(rows - corner.row, shape.filters - corner.column, y.has_vectors(),
               [&](int row, int column, auto sums) {
                 y.store(corner.row + row, first_filter + column, sums);
               });
  }
};

// One phase of the large image's pixels by a group's channels, summed over the phase's taps and
// the group's filters. It is also the transposed convolution.
template <Type kType, int kRows, int kColumns, int kStepBytes>
struct ConvBackwardData {
  static constexpr int kThreads = kTileThreads, kLeastResident = 2;
  using Core = Product<kType, kRows, kColumns, kStepBytes>;
  using Rows = typename Core::RowShare;
  using Columns = typename Core::ColumnShare;

  const void *dy, *w;
  ConvShape shape;
  Phase::Steps steps;
  Axes phase_image;  // The large one over the strides.
  EpilogueFor<kType> epilogue;

  __device__ void run() const {
    const ConvGeometry& geometry = shape.geometry;
    const Digits number = Digits::of(workgroup_x(), geometry.strides);
    const Phase phase(geometry, steps, number.inner);
    const TileCorner<kRows, kColumns> corner(number.outer, shape.groups, shape.channels);
    const uint32_t rows = geometry.batch * phase_image.volume();
    const uint32_t first_channel = corner.group * shape.channels + corner.column;

    const Coding<kType> coding(epilogue, first_channel);
    Core core(coding);
    if (phase.counts.volume() > 0) sum(core, phase, corner, rows, coding.padding());

    const uint32_t pixels = geometry.batch * geometry.large.volume();
    const ConvResult<kType> dx(epilogue, pixels, shape.groups, shape.channels);
    core.store(rows - corner.row, shape.channels - corner.column, dx.has_vectors(),
               [&](int row, int column, auto sums) {
                 const Digits own = Digits::of(corner.row + row, phase_image);
                 const Axes at = Axes::each([&](int axis) {
                   return own.inner[axis] * geometry.strides[axis] + number.inner[axis];
                 });
                 if (!geometry.large.holds(at)) return;
                 dx.store(geometry.large.flatten(own.outer, at), first_channel + column, sums);
               });
  }

 private:
  __device__ void sum(Core& core, const Phase& phase, const TileCorner<kRows, kColumns>& corner,
                      uint32_t rows, const void* padding) const {
    using Source = Patches<kType>;
    const ConvGeometry& geometry = shape.geometry;
    const auto span = Core::own_split(phase.counts.volume() * shape.filters, shape.splits);
    const Source patches(dy, corner.group, shape.groups, shape.filters, geometry.small,
                         phase.counts, Axes::each([&](int axis) { return -steps.sources[axis]; }),
                         padding);
    typename Source::Window windows[Rows::kCount];
#pragma unroll
    for (int i = 0; i < Rows::kCount; ++i) {
      const uint32_t row = lesser(corner.row + Rows::line(false, i), rows - 1);
      const Digits pixel = Digits::of(row, phase_image);
      const auto start = [&](int axis) { return pixel.inner[axis] + phase.source[axis]; };
      windows[i] = patches.window(pixel.outer, Axes::each(start));
    }

    Digits place = patches.place(span.begin + Rows::depth(false));
    Digits weight = patches.place(span.begin + Columns::depth(true));
    const Digits step = patches.place(Core::kDepth);
    const auto fetch = [&](Rows& a, Columns& b, uint32_t, bool in_vectors) {
      const Axes nth = Source::tap_of(weight);
      const Axes tap = Axes::each(
          [&](int axis) { return phase.first_tap[axis] + nth[axis] * steps.taps[axis]; });
      const int64_t filter = corner.group * shape.filters + Source::channel_of(weight);
      const int64_t line = filter * geometry.filter.volume() + geometry.filter.flatten(0, tap);
      // Each thread has one place in the depth, so it sees the weights there as a factor.
      const StridedFactor<kType> weights(w, line * shape.channels, {shape.channels, 1},
                                         {patches.holds(weight) ? Core::kDepth : 0, 0}, true);
      weights.fetch(b, corner.column, 0, in_vectors);
      patches.template fetch<Rows::kCount>(a.vectors, windows, place,
                                           in_vectors || patches.has_vectors());
      patches.advance(place, step);
      patches.advance(weight, step);
    };
    const bool has_vectors = shape.channels % Columns::kWidth == 0 && takes_vectors(w);
    core.sum(span, false, true, has_vectors && patches.has_vectors(), fetch);
  }
};

// A group's filters by its taps and channels, summed over the small image's pixels.
template <Type kType, int kRows, int kColumns, int kStepBytes>
struct ConvBackwardWeight {
  static constexpr int kThreads = kTileThreads;
  using Core = Product<kType, kRows, kColumns, kStepBytes>;
  using Columns = typename Core::ColumnShare;

  const void *dy, *x;
  ConvShape shape;
  float* partials;
  int piece;  // Later pieces of the batch add to the sums of the first.

  __device__ void run() const {
    const ConvGeometry& geometry = shape.geometry;
    const uint32_t columns = geometry.filter.volume() * shape.channels;
    const uint32_t filters = shape.groups * shape.filters;
    const uint32_t pixels = geometry.batch * geometry.small.volume();
    const TileCorner<kRows, kColumns> corner(workgroup_x(), shape.groups, columns);
    const uint32_t first_filter = corner.group * shape.filters + corner.row;
    const auto span = Core::own_split(pixels, shape.splits);

    const Patches<kType> patches(x, corner.group, shape.groups, shape.channels, geometry.large,
                                 geometry.filter, geometry.dilations);
    Digits places[Columns::kCount];
#pragma unroll
    for (int i = 0; i < Columns::kCount; ++i) {
      places[i] = patches.place(corner.column + Columns::line(true, i));
    }
    // A tile may reach into the next groups, whose sums it does not store.
    const StridedFactor<kType> gradients(dy, first_filter, {filters - first_filter, 1},
                                         {pixels, filters}, true);

    Core core;
    Digits pixel = Digits::of(span.begin + Columns::depth(true), geometry.small);
    const Digits step = Digits::of(Core::kDepth, geometry.small);
    const auto fetch = [&](auto& a, Columns& b, uint32_t first, bool in_vectors) {
      gradients.fetch(a, 0, first, in_vectors || gradients.has_vectors());
      const auto window = patches.window(pixel.outer, geometry.window_start(pixel.inner));
#pragma unroll
      for (int i = 0; i < Columns::kCount; ++i) {
        patches.template fetch<1>(&b.vectors[i], &window, places[i], in_vectors,
                                  pixel.outer < geometry.batch);
      }
      pixel.add(step, geometry.small);
    };
    core.sum(span, true, true, gradients.has_vectors() && patches.has_vectors(), fetch);

    const int64_t first_row = int64_t{workgroup_y()} * filters + first_filter;
    core.store(shape.filters - corner.row, columns - corner.column, columns % 8 == 0,
               [&]<int kWidth>(int row, int column, Lanes<kWidth> sums) {
                 const int64_t offset = (first_row + row) * columns + corner.column + column;
                 if (piece > 0) sums += load_fp32<kWidth>(partials, offset);
                 store_fp32(partials, offset, sums);
               });
  }
};

}  // namespace ckconv::primitives
