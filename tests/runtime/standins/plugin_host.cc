// Makes the calls that Python has no word for, on the simulator, and prints what comes of them.
//
//   plugin_host LIBRARY stats
//   plugin_host LIBRARY run MODEL PACK [SESSION_STREAM]
#include <onnxruntime_cxx_api.h>

#include <cstdio>
#include <string_view>

namespace {

Ort::ConstEpDevice simulator(const Ort::Env& env) {
  for (const Ort::ConstEpDevice& listed : env.GetEpDevices()) {
    const char* name = listed.EpMetadata().GetValue("device");
    if (name != nullptr && std::string_view(name) == "sim:gfx942") return listed;
  }
  throw std::runtime_error("the simulator is not listed");
}

void print_statistics(Ort::Env& env) {
  const auto memory = simulator(env).GetMemoryInfo(OrtDeviceMemoryType_DEFAULT);
  const Ort::KeyValuePairs statistics = env.GetSharedAllocator(memory).GetStats();
  std::printf("%zu entries\n", statistics.GetKeyValuePairs().size());
}

void run_on_the_devices_stream(Ort::Env& env, const char* model, const char* pack,
                               const char* session_stream) {
  Ort::SessionOptions options;
  options.AddConfigEntry("ckconv.device", "sim:gfx942").AddConfigEntry("ckconv.pack", pack);
  if (session_stream != nullptr) options.AddConfigEntry("ckconv.stream", session_stream);
  options.AppendExecutionProvider_V2(env, {simulator(env)}, Ort::KeyValuePairs());
  Ort::Session session(env, model, options);

  Ort::SyncStream stream = simulator(env).CreateSyncStream();
  Ort::RunOptions run_options;
  Ort::GetApi().RunOptionsSetSyncStream(run_options, stream);
  float x[16];
  for (int index = 0; index < 16; ++index) x[index] = index;
  const int64_t shape[] = {1, 8, 1, 2};
  const auto host = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  const auto input = Ort::Value::CreateTensor(host, x, 16, shape, 4);
  const char* names[] = {"x", "y"};
  const auto outputs = session.Run(run_options, &names[0], &input, 1, &names[1], 1);
  for (int index = 0; index < 16; ++index)
    std::printf("%g ", outputs[0].GetTensorData<float>()[index]);
}

}  // namespace

int main(int, char** argv) try {
  Ort::Env env(ORT_LOGGING_LEVEL_FATAL);
  env.RegisterExecutionProviderLibrary("ckconv.sim", argv[1]);
  if (std::string_view(argv[2]) == "stats") {
    print_statistics(env);
  } else {
    run_on_the_devices_stream(env, argv[3], argv[4], argv[5]);
  }
} catch (const std::exception& error) {
  std::puts(error.what());
}
