#include "sim/loader/msgpack.h"

#include "sim/status.h"

namespace ckconv::sim {
namespace {

class Unpacker {
 public:
  explicit Unpacker(std::string_view bytes) : rest_(bytes) {}

  Packed value(int depth) {
    if (depth > kMaxDepth) fail();
    const u64 tag = big_endian(1);
    if (tag < 0x80 || tag >= 0xe0) return number(static_cast<i8>(tag));
    if (tag < 0x90) return sequence(2 * (tag & 15), depth);
    if (tag < 0xa0) return sequence(tag & 15, depth);
    if (tag < 0xc0) return text(tag & 31);
    if (tag == 0xc0 || tag == 0xc2 || tag == 0xc3) return number(tag == 0xc3);
    if (tag >= 0xcc && tag <= 0xd3) return number(big_endian(1 << (tag & 3)));
    if (tag >= 0xd9 && tag <= 0xdb) return text(big_endian(1 << (tag - 0xd9)));
    if (tag == 0xdc || tag == 0xdd) return sequence(big_endian(2 << (tag & 1)), depth);
    if (tag == 0xde || tag == 0xdf) return sequence(2 * big_endian(2 << (tag & 1)), depth);
    fail();
  }

 private:
  static constexpr int kMaxDepth = 16;

  [[noreturn]] static void fail() {
    throw Error(Status::InvalidImage, "the code object's metadata is damaged");
  }

  std::string_view take(u64 bytes) {
    if (bytes > rest_.size()) fail();
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(bytes);
    return taken;
  }

  u64 big_endian(int bytes) {
    u64 result = 0;
    for (const u8 byte : take(bytes)) result = result << 8 | byte;
    return result;
  }

  static Packed number(u64 value) { return {value, {}, {}}; }
  Packed text(u64 bytes) { return {0, take(bytes), {}}; }

  Packed sequence(u64 count, int depth) {
    Packed result;
    while (count--) result.items.push_back(value(depth + 1));
    return result;
  }

  std::string_view rest_;
};

}  // namespace

const Packed& Packed::operator[](std::string_view key) const {
  static const Packed absent;
  for (size_t i = 0; i + 1 < items.size(); i += 2) {
    if (items[i].text == key) return items[i + 1];
  }
  return absent;
}

Packed unpack(std::string_view bytes) { return Unpacker(bytes).value(0); }

}  // namespace ckconv::sim
