// One op's entry in a pack, resolved so that a run does no look-up and no allocation.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/problem.h"
#include "gpu/pack.h"
#include "gpu/packed_weights.h"
#include "gpu/piece.h"

namespace ckconv::gpu {

// Runs may be concurrent.
class Program {
 public:
  // `tensor_names` are the op's tensors as the manifest spells them, in the order that `run` takes.
  Program(std::shared_ptr<Pack> pack, const std::string& signature,
          const std::vector<std::string>& tensor_names, const Epilogue& epilogue,
          bool constant_weights);

  // Queues the launches, with the batch cut into pieces that 32-bit offsets can reach.
  void run(const Geometry& geometry, std::span<const Buffer> tensors, Stream stream) const;

 private:
  struct Launch {
    LaunchRecord record;
    LoadedKernel kernel;
  };
  struct Variant {
    std::vector<Condition> conditions;
    Product scratch_bytes;
    Product packed_bytes;
    std::vector<Launch> launches;
    bool finishes = false;  // Its scratch memory gathers sums over all pieces.
  };
  // The tensors that are not the op's own.
  struct Workspace {
    struct Block {
      void* address = nullptr;
      int64_t bytes = 0;
    };
    Block scratch = {}, packed = {};

    const Block& at(size_t index) const { return index == kScratchIndex ? scratch : packed; }
  };

  void resolve(TensorArgument& tensor, const Variant& variant,
               const std::vector<std::string>& tensor_names);
  void resolve(Product& product, const std::vector<std::string>& tensor_names) const;
  size_t index_of(const std::string& tensor, const std::vector<std::string>& tensor_names) const;
  int64_t aligned_step(std::span<const Buffer> tensors, int64_t batch) const;
  const Variant& choose(const Piece& piece) const;
  bool fits(const Piece& piece, const Variant& variant) const;
  Workspace::Block packed_for(const Variant& variant, const Piece& piece, Stream stream) const;
  void launch(const Launch& launch, const Piece& piece, const Workspace& workspace,
              Stream stream) const;

  std::shared_ptr<Pack> pack_;
  std::vector<Variant> variants_;
  std::vector<int64_t> alignments_;        // The most that any variant asks of each tensor.
  std::unique_ptr<PackedWeights> packed_;  // Only if a variant needs them.
  Epilogue epilogue_;
  int64_t piece_bytes_;
  bool declares_tensors_;  // The simulator then catches an overrun from one into the next.
};

}  // namespace ckconv::gpu
