#include "sim/hazards/lds_races.h"

#include <algorithm>
#include <bit>

namespace ckconv::sim {
namespace {

constexpr u32 kNoAddress = ~0u;
constexpr size_t kMostPatterns = 1 << 16;

// SplitMix64's last step.
constexpr u64 mix(u64 x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

constexpr auto kLaneKeys = [] {
  std::array<u32, kLanes> keys{};
  for (int lane = 0; lane < kLanes; ++lane) keys[lane] = mix(lane + 1) | 1;
  return keys;
}();

void find_addresses(const LanePointers& pointers, std::span<const u8> lds,
                    u32* __restrict addresses) {
  const u64 start = reinterpret_cast<u64>(lds.data());
  const u32 size = lds.size();
  for (int lane = 0, lanes = pointers.lanes; lane < lanes; ++lane) {
    const u64 address = reinterpret_cast<u64>(pointers.at[lane]) - start;
    const u32 low = address, high = address >> 32;
    addresses[lane] = (high == 0) & (low < size) ? low : kNoAddress;
  }
}

void hash_addresses(const u32* addresses, LaneCount count, u64* hash) {
  u64 sum = 0;
  for (int lane = 0, lanes = count; lane < lanes; ++lane)
    sum += u64{addresses[lane]} * kLaneKeys[lane];
  *hash = mix(*hash ^ sum);
}

}  // namespace

void LdsRaces::record(const LdsOrigin& origin, AccessKind kind, const LanePointers& pointers,
                      u32 bytes) {
  if (waves_ == 1 && log_.empty() && !origin.is_copy()) return;
  Access& access = log_.emplace_back();
  access.origin = origin;
  access.kind = kind;
  access.bytes = bytes;
  access.lanes = pointers.lanes;
  vectorised<find_addresses>()(pointers, lds_, access.addresses);
  if (kind == AccessKind::Write) {
    for (int lane = 0, lanes = pointers.lanes; lane < lanes; ++lane) {
      if (access.addresses[lane] == kNoAddress) continue;
      std::memcpy(access.written[lane], pointers.at[lane], kMaxTransferBytes);
    }
  }
  if (log_.size() >= longest_log_) shorten();
}

// Many stretches between barriers only read, and the others repeat in each loop and workgroup.
void LdsRaces::check() {
  if (std::ranges::all_of(log_, [](const Access& each) { return each.kind == AccessKind::Read; }))
    return;
  const u64 key = pattern();
  if (sound_patterns_.contains(key)) return;
  replay();
  if (!needs_more_than_pattern_ && sound_patterns_.size() < kMostPatterns)
    sound_patterns_.insert(key);
}

// A hash of who does what to which bytes.
u64 LdsRaces::pattern() const {
  u64 hash = 0;
  for (const Access& access : log_) {
    const u32 kind = access.origin.queue << 8 | static_cast<u32>(access.kind);
    hash = mix(hash + (kind << 16 | access.origin.wave << 8 | access.bytes));
    vectorised<hash_addresses>()(access.addresses, access.lanes, &hash);
  }
  return hash;
}

void LdsRaces::replay() {
  u32 multiples = kMaxTransferBytes;
  for (const Access& access : log_) {
    multiples |= access.bytes;
    for (int lane = 0; lane < access.lanes; ++lane) {
      multiples |= access.addresses[lane] == kNoAddress ? 0 : access.addresses[lane];
    }
  }
  const u32 shift = std::countr_zero(multiples), cell_bytes = 1 << shift;
  cells_.resize(std::max(cells_.size(), lds_.size() >> shift));
  ++replays_;
  needs_more_than_pattern_ = false;
  for (Access& access : log_) {
    access.is_news = false;
    for (int lane = 0; lane < access.lanes; ++lane) {
      if (access.addresses[lane] == kNoAddress) continue;
      Cell* cell = &cells_[access.addresses[lane] >> shift];
      for (u32 offset = 0; offset < access.bytes; offset += cell_bytes, ++cell) {
        if (cell->replay != replays_) *cell = {replays_, 0, 0, 0, 0, 0, false};
        apply(access, lane, offset, cell_bytes, *cell);
      }
    }
  }
}

// Waves may all write the same value, and each may read it back once it has written it itself.
// Compilers do that where several waves hold the same element. Atomics commute with each other.
inline void LdsRaces::apply(Access& access, int lane, u32 offset, u32 cell_bytes, Cell& cell) {
  const u32 address = access.addresses[lane] + offset, self = 1u << access.origin.wave;
  if (access.origin.is_copy()) {
    needs_more_than_pattern_ = true;
    cell.last_copy = &access - log_.data() + 1;
  } else if (cell.last_copy) {
    const LdsOrigin& copy = log_[cell.last_copy - 1].origin;
    if (copy.wave == access.origin.wave && copy.number > access.origin.finished_copies) {
      throw LdsRace{copy, access.origin, AccessKind::Write, access.kind, address};
    }
  }

  u32 rivals, *users;
  if (access.kind == AccessKind::Read) {
    rivals = cell.updaters | (cell.writers & self ? 0 : cell.writers);
    users = cell.writers & self ? &cell.writers : &cell.readers;
  } else if (access.kind == AccessKind::Update) {
    rivals = cell.readers | cell.writers;
    users = &cell.updaters;
  } else {
    const u8 *log = reinterpret_cast<const u8*>(log_.data()),
             *value = access.written[lane] + offset;
    needs_more_than_pattern_ |= (cell.writers & ~self) != 0;
    if (!cell.writers) {
      cell.first_value = value - log;
    } else if (!cell.values_differ && std::memcmp(log + cell.first_value, value, cell_bytes) != 0) {
      cell.values_differ = access.is_news = true;
    }
    rivals = cell.readers | cell.updaters | (cell.values_differ ? cell.writers : 0);
    users = &cell.writers;
  }
  if (rivals & ~self) report(access, address, rivals & ~self);
  access.is_news |= !(*users & self);
  *users |= self;
}

void LdsRaces::report(const Access& later, u32 address, u32 rivals) const {
  const auto conflicts = [&](const Access& other) {
    const auto covers = [&](u32 first) {
      return first != kNoAddress && address - first < other.bytes;
    };
    return rivals >> other.origin.wave & 1 &&
           (other.kind != later.kind || other.kind == AccessKind::Write) &&
           std::ranges::any_of(other.addresses, other.addresses + other.lanes, covers);
  };
  const Access& earlier = *std::ranges::find_if(log_, conflicts);
  throw LdsRace{earlier.origin, later.origin, earlier.kind, later.kind, address};
}

// Keeps a long loop without barriers from filling the host's memory with repeats.
void LdsRaces::shorten() {
  replay();
  // The latest accesses may be in flight, and so outlast the ones that they repeat.
  const auto latest = log_.end() - kLongLog / 4;
  const auto is_repeat = [](const Access& access) { return !access.is_news; };
  log_.erase(std::remove_if(log_.begin(), latest, is_repeat), latest);
  longest_log_ = std::max(kLongLog, 2 * log_.size());
}

}  // namespace ckconv::sim
