// A host with no Python, as docs/runtime.md describes one. It prints the model's output.
// Usage: host LIBRARY MODEL [REGISTRATION_NAME DEVICE PACK]
#include <onnxruntime_cxx_api.h>

#include <iostream>
#include <numeric>
#include <string>
#include <vector>

int main(int argc, char** argv) try {
  Ort::Env env;
  Ort::SessionOptions options;
  if (argc == 3) {
    options.RegisterCustomOpsLibrary(argv[1]);
  } else {
    env.RegisterExecutionProviderLibrary(argv[3], argv[1]);
    std::vector<Ort::ConstEpDevice> devices = env.GetEpDevices();
    std::erase_if(devices, [&](const Ort::ConstEpDevice& device) {
      const char* name = device.EpMetadata().GetValue("device");
      return name == nullptr || std::string(name) != argv[4];
    });
    options.AddConfigEntry("ckconv.pack", argv[5]);
    options.AppendExecutionProvider_V2(env, devices, Ort::KeyValuePairs());
  }
  Ort::Session session(env, argv[2], options);

  std::vector<float> x(6);
  std::iota(x.begin(), x.end(), 0.0f);
  const int64_t shape[] = {1, 2, 3};
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  const auto input = Ort::Value::CreateTensor(memory, x.data(), x.size(), shape, 3);
  const char* names[] = {"x", "y"};
  const auto outputs = session.Run(Ort::RunOptions(), &names[0], &input, 1, &names[1], 1);
  for (size_t index = 0; index < x.size(); ++index)
    std::cout << outputs[0].GetTensorData<float>()[index] << ' ';
} catch (const Ort::Exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
