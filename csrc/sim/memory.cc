#include "sim/memory.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "sim/status.h"

namespace ckconv::sim {
namespace {

// Keeps an overrun from landing in the next allocation.
constexpr u64 kGap = 16 << 20;
constexpr size_t kFreedRemembered = 1024;

std::string describe(const Region& region) {
  return std::to_string(region.size) + " bytes at " + hex(region.address);
}

}  // namespace

// Addresses only rise, until the range is used up, so that a stale pointer stays invalid.
u64 Memory::next_address(u64 size) {
  for (;;) {
    if (cursor_ + size + 2 * kGap > kEnd) cursor_ = kFirst;
    const u64 address = cursor_ + kGap;
    const u64 end = round_up(address + size, kGap);
    const auto clash = live_.lower_bound(cursor_);
    if (clash == live_.end() || clash->first >= end + kGap) {
      cursor_ = end;
      return address;
    }
    cursor_ = round_up(clash->first + clash->second.size, kGap);
  }
}

const Allocation& Memory::allocate(u64 size, MemoryKind kind, const Target& owner) {
  const u64 padded = round_up(size, kPadding);
  void* data = size <= available(owner) ? std::aligned_alloc(kPadding, padded) : nullptr;
  if (!data) {
    throw Error(Status::OutOfMemory, "cannot allocate " + std::to_string(size) + " bytes; " +
                                         std::to_string(available(owner)) + " are free");
  }
  std::fill_n(static_cast<u32*>(data), padded / 4, kPoison);
  const u64 address = kind == MemoryKind::Pinned ? reinterpret_cast<u64>(data) : next_address(size);
  used_ += size;
  return live_[address] = {{address, size, static_cast<u8*>(data)}, kind, &owner};
}

void Memory::release(u64 address) {
  const Allocation allocation = live_.extract(address).mapped();
  std::free(allocation.data);
  used_ -= allocation.size;
  if (allocation.kind == MemoryKind::Arguments) return;
  recently_freed_.push_front({address, allocation.size, nullptr});
  if (recently_freed_.size() > kFreedRemembered) recently_freed_.pop_back();
}

u64 Memory::add_view(u64 address, u64 size, const std::string& tensor) {
  const Allocation* whole = find(address);
  if (!whole || !whole->holds(address, size)) return address;
  const u64 view = kEnd + views_++ * kViewSlot + kViewLead + static_cast<u32>(address);
  live_[view] = {{view, size, whole->at(address)}, whole->kind, whole->owner, tensor};
  return view;
}

void Memory::remove_views() {
  live_.erase(live_.lower_bound(kEnd), live_.lower_bound(kEnd + views_ * kViewSlot));
  views_ = 0;
}

const Allocation* Memory::find(u64 address) const {
  const auto after = live_.upper_bound(address);
  if (after == live_.begin()) return nullptr;
  const Allocation& allocation = std::prev(after)->second;
  return allocation.holds(address, 1) ? &allocation : nullptr;
}

std::string Memory::describe_miss(u64 address, u64 bytes) const {
  const std::string access = describe({address, bytes});
  if (address - kEnd < views_ * kViewSlot) {
    const Allocation& view = live_.lower_bound(address - (address - kEnd) % kViewSlot)->second;
    return std::to_string(bytes) + " bytes at offset " +
           std::to_string(static_cast<i64>(address - view.address)) + " of the tensor " +
           view.tensor + ", which has " + std::to_string(view.size) + " bytes";
  }
  for (const Region& freed : recently_freed_) {
    if (freed.holds(address, 1)) return access + " in the freed allocation of " + describe(freed);
  }
  for (const auto& [start, allocation] : live_) {
    if (allocation.kind == MemoryKind::Pinned && !allocation.holds(address, 1)) continue;
    if (address - start < allocation.size + kGap / 2) {
      return access + ", past the end of the allocation of " + describe(allocation);
    }
    if (start - address < kGap / 2) {
      return access + ", before the start of the allocation of " + describe(allocation);
    }
  }
  const bool host = address >= kGap && address < kFirst;
  return access + ", outside every allocation" + (host ? " (a host pointer?)" : "");
}

// Poison touches every page, so the host's memory is a limit too.
u64 Memory::available(const Target& target) const {
  static const u64 host_bytes = static_cast<u64>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  const u64 capacity = std::min(target.memory_bytes, host_bytes);
  return capacity - std::min(capacity, used_);
}

}  // namespace ckconv::sim
