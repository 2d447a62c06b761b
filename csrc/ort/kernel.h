// One node of an open model.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "ort/ops/op.h"

namespace ckconv::ort {

using Bytes = std::vector<std::byte>;

// Runs a node's checked tensors on one kind of device. Runs may be concurrent.
class Executor {
 public:
  virtual ~Executor() = default;
  virtual void run(OrtKernelContext* context, const Plan& plan, std::span<const Tensor> inputs,
                   Outputs outputs) const = 0;
  // These copy between the host and a tensor, and wait.
  virtual void read(OrtKernelContext* context, const void* tensor, Bytes& bytes) const = 0;
  virtual void write(OrtKernelContext* context, const Bytes& bytes, void* tensor) const = 0;
};

// What an executor is made from.
struct Node {
  const OrtKernelInfo* info;
  const OpType& type;
  Op& op;
  std::string signature;
  std::span<const std::optional<Tensor>> constants;  // One for each input.
};

using MakeExecutor = std::function<std::unique_ptr<Executor>(const Node&)>;

std::unique_ptr<Executor> make_cpu_executor(const Node& node);

// Whatever it throws names the node.
class Kernel {
 public:
  // `output_types` are those in the graph.
  Kernel(const OpType& type, std::span<const int> output_types, const OrtKernelInfo* info,
         const MakeExecutor& make_executor);

  void compute(OrtKernelContext* context) const;

 private:
  // A plan holds for as long as the inputs keep their shapes, and those on the host their values.
  struct Planned {
    std::vector<Tensor> inputs;
    std::optional<Plan> plan;
    std::vector<void*> outputs;  // Kept only to spare each run an allocation.
  };

  void update(Planned& planned, const OrtKernelContext* context) const;
  bool allocate_outputs(Planned& planned, OrtKernelContext* context) const;
  void run_on_empty_input(const Planned& planned, OrtKernelContext* context) const;
  [[noreturn]] void rethrow_with_name() const;

  const OpType& type_;
  std::string name_;
  std::unique_ptr<Op> op_;
  std::unique_ptr<Executor> executor_;
  mutable std::mutex last_mutex_;
  mutable Planned last_;
};

}  // namespace ckconv::ort
