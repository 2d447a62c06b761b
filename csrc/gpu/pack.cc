#include "gpu/pack.h"

#include <elf.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <new>
#include <stdexcept>

#include "gpu/sha256.h"
#include "gpu/spreading.h"

namespace ckconv::gpu {
namespace {

constexpr off_t kLargestFile = off_t{1} << 30;
constexpr size_t kHashDigits = 16;

std::string read_file(const std::string& path) {
  const auto refuse = [&](const std::string& reason) {
    throw std::runtime_error("cannot read " + path + ": " + reason);
  };
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) refuse(std::strerror(errno));
  if (!S_ISREG(status.st_mode) || status.st_size > kLargestFile)
    refuse("not a file of 1 GiB or less");
  std::string content(status.st_size, '\0');
  std::FILE* file = std::fopen(path.c_str(), "rbe");
  if (file == nullptr && errno == ENOMEM) throw std::bad_alloc();
  if (file == nullptr) refuse(std::strerror(errno));
  const size_t bytes = std::fread(content.data(), 1, content.size(), file);
  std::fclose(file);
  if (bytes != content.size()) refuse("it ended early");
  return content;
}

// The drivers take a pointer and no size, so they would read past the end of a truncated file.
// Linkers write the header tables last.
bool is_whole_elf(const std::string& image) {
  Elf64_Ehdr header;
  if (image.size() < sizeof header || !image.starts_with(ELFMAG)) return false;
  std::memcpy(&header, image.data(), sizeof header);
  const auto holds = [&](uint64_t offset, uint64_t count, uint64_t each) {
    return offset <= image.size() && count * each <= image.size() - offset;
  };
  return holds(header.e_shoff, header.e_shnum, header.e_shentsize) &&
         holds(header.e_phoff, header.e_phnum, header.e_phentsize);
}

// A manifest that is written by hand may name its kernels in any other way.
bool is_hash(const std::string& id) {
  return id.size() == kHashDigits && id.find_first_not_of("0123456789abcdef") == id.npos;
}

}  // namespace

std::shared_ptr<Pack> Pack::open(Device& device, const std::string& folder) {
  std::string text = read_file(folder + "/manifest.txt");
  static std::mutex mutex;
  static auto* packs = new std::vector<std::weak_ptr<Pack>>;
  const std::lock_guard lock(mutex);
  std::erase_if(*packs, [](const auto& pack) { return pack.expired(); });
  for (const auto& known : *packs) {
    const auto pack = known.lock();
    if (pack && &pack->device_ == &device && pack->folder_ == folder &&
        pack->manifest_text_ == text)
      return pack;
  }
  const auto pack = std::make_shared<Pack>(device, folder, std::move(text));
  packs->push_back(pack);
  return pack;
}

Pack::Pack(Device& device, std::string folder, std::string manifest_text)
    : device_(device), folder_(std::move(folder)), manifest_text_(std::move(manifest_text)) {
  try {
    manifest_ = parse_manifest(manifest_text_);
  } catch (const std::runtime_error& error) {
    refuse(std::string("has a bad manifest: ") + error.what());
  }
  if (manifest_.target != device.info().target) {
    refuse("is for " + manifest_.target + ", but the device " + device.spec() + " is " +
           device.info().target);
  }
}

Pack::~Pack() {
  try {
    device_.prepare_to_unload();
    const Device::Scope scope(device_);
    for (const auto& [id, file] : files_) {
      if (file.module != nullptr) device_.driver().unload_module(file.module);
    }
  } catch (const std::exception&) {
    // The driver has shut down or the device has failed, and the modules went with it.
  }
}

const std::vector<VariantRecord>& Pack::variants(const std::string& signature) const {
  const auto op = manifest_.ops.find(signature);
  if (op == manifest_.ops.end())
    refuse("has no kernel for " + signature + "; build one from this model");
  return op->second;
}

LoadedKernel Pack::kernel(const std::string& id) {
  const KernelRecord& record = manifest_.kernels.at(id);
  const Driver& driver = device_.driver();
  const Device::Scope scope(device_);
  const std::lock_guard lock(mutex_);
  try {
    LoadedFile& file = files_[id];
    if (file.module == nullptr) {
      file.image = read_file(folder_ + "/" + record.file);
      if (!is_whole_elf(file.image)) throw std::runtime_error("it is not a whole code object");
      if (is_hash(id) && !sha256(file.image).starts_with(id))
        throw std::runtime_error("it is damaged, as its SHA-256 does not start with " + id);
      Module module = nullptr;
      driver.check(driver.load_module(&module, file.image.data()), "load it");
      file.module = module;
    }
    Function function = nullptr;
    driver.check(driver.find_function(&function, file.module, record.entry.c_str()),
                 ("find " + record.entry).c_str());
    driver.allow_shared_bytes(function,
                              static_cast<int>(most_shared_bytes_of(record, device_.info())));
    return {&record, function};
  } catch (const std::runtime_error& error) {
    refuse("cannot load its kernel " + record.file + ": " + error.what());
  }
}

void Pack::refuse(const std::string& fault) const {
  throw std::runtime_error("the kernel pack " + folder_ + " " + fault);
}

}  // namespace ckconv::gpu
