// HIP's calls that build a graph, and run it.
#include "sim/hip/kernel_task.h"
#include "sim/hip/runtime.h"

namespace ckconv::sim {
namespace {

void* last_node_of(const Graph& graph) {
  return reinterpret_cast<void*>(reinterpret_cast<u64>(&graph) + graph.size());
}

}  // namespace

CKCONV_SIM_EXPORT Status hipGraphCreate(void** graph, unsigned flags) {
  return guarded([&](Runtime& runtime) {
    require(flags == 0, "hipGraphCreate takes no flags");
    void*& handle = output(graph);
    handle = runtime.graphs.add(std::make_shared<Graph>());
  });
}

CKCONV_SIM_EXPORT Status hipGraphAddKernelNode(void** node, void* graph, void* const* awaited,
                                               size_t count, const void* kernel) {
  return guarded([&](Runtime& runtime) {
    void*& handle = output(node);
    Graph& chain = *runtime.graphs.at(graph);
    require(kernel, "the node's parameters are null");
    require(chain.empty() ? count == 0 : count == 1 && awaited && *awaited == last_node_of(chain),
            "only chains are simulated: a node must wait for the last one alone");
    chain.push_back(
        kernel_task(runtime, *static_cast<const KernelRequest*>(kernel), current_target()));
    handle = last_node_of(chain);
  });
}

CKCONV_SIM_EXPORT Status hipGraphInstantiateWithFlags(void** executable, void* graph,
                                                      unsigned long long flags) {
  return guarded([&](Runtime& runtime) {
    require(flags == 0, "no flag of hipGraphInstantiateWithFlags is simulated");
    void*& handle = output(executable);
    handle = runtime.executable_graphs.add(std::make_shared<Graph>(*runtime.graphs.at(graph)));
  });
}

CKCONV_SIM_EXPORT Status hipGraphLaunch(void* executable, void* stream) {
  return guarded([&](Runtime& runtime) {
    const Graph& graph = *runtime.executable_graphs.at(executable);
    Stream& queue = *runtime.ordered_stream(stream);
    for (const auto& task : graph) queue.push(task);
  });
}

CKCONV_SIM_EXPORT Status hipGraphDestroy(void* graph) {
  return guarded([&](Runtime& runtime) { runtime.graphs.remove(graph); });
}

CKCONV_SIM_EXPORT Status hipGraphExecDestroy(void* executable) {
  return guarded([&](Runtime& runtime) { runtime.executable_graphs.remove(executable); });
}

}  // namespace ckconv::sim
