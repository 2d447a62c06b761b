#include "gpu/sha256.h"

#include <array>
#include <bit>
#include <cstdint>

namespace ckconv::gpu {
namespace {

constexpr size_t kBlockBytes = 64;
constexpr size_t kLengthBytes = 8;
constexpr size_t kRounds = 64;

using State = std::array<uint32_t, 8>;

// The first 32 bits after the point of a root of each of the first primes.
template <size_t kCount>
constexpr std::array<uint32_t, kCount> root_fractions(int degree) {
  std::array<uint32_t, kCount> fractions{};
  size_t found = 0;
  for (int number = 2; found < kCount; ++number) {
    int divisor = 2;
    while (number % divisor != 0) ++divisor;
    if (divisor < number) continue;
    double root = 2;
    for (int step = 0; step < 16; ++step)  // Newton's method.
      root += (number / (degree == 2 ? root : root * root) - root) / degree;
    fractions[found++] = static_cast<uint32_t>(static_cast<uint64_t>(root * 0x1p32));
  }
  return fractions;
}

constexpr State kInitialState = root_fractions<8>(2);
constexpr auto kRoundConstants = root_fractions<kRounds>(3);

void absorb(State& state, const char* block) {
  using std::rotr;
  std::array<uint32_t, kRounds> words{};
  for (size_t at = 0; at < kBlockBytes; ++at)
    words[at / 4] = words[at / 4] << 8 | static_cast<uint8_t>(block[at]);
  for (size_t at = kBlockBytes / 4; at < kRounds; ++at) {
    const uint32_t far = words[at - 15], near = words[at - 2];
    words[at] = words[at - 16] + (rotr(far, 7) ^ rotr(far, 18) ^ far >> 3) + words[at - 7] +
                (rotr(near, 17) ^ rotr(near, 19) ^ near >> 10);
  }
  State working = state;
  for (size_t round = 0; round < kRounds; ++round) {
    const auto [a, b, c, d, e, f, g, h] = working;
    const uint32_t choice = (e & f) ^ (~e & g), majority = (a & b) ^ (a & c) ^ (b & c);
    const uint32_t from_e = h + (rotr(e, 6) ^ rotr(e, 11) ^ rotr(e, 25)) + choice +
                            kRoundConstants[round] + words[round];
    const uint32_t from_a = (rotr(a, 2) ^ rotr(a, 13) ^ rotr(a, 22)) + majority;
    working = {from_e + from_a, a, b, c, d + from_e, e, f, g};
  }
  for (size_t at = 0; at < state.size(); ++at) state[at] += working[at];
}

}  // namespace

std::string sha256(std::string_view message) {
  const size_t whole = message.size() - message.size() % kBlockBytes;
  std::string tail(message.substr(whole));
  tail += '\x80';
  while ((tail.size() + kLengthBytes) % kBlockBytes != 0) tail += '\0';
  const uint64_t bits = uint64_t{message.size()} * 8;
  for (int shift = 56; shift >= 0; shift -= 8) tail += static_cast<char>(bits >> shift);

  State state = kInitialState;
  for (size_t at = 0; at < whole; at += kBlockBytes) absorb(state, &message[at]);
  for (size_t at = 0; at < tail.size(); at += kBlockBytes) absorb(state, &tail[at]);

  std::string digits;
  for (const uint32_t word : state) {
    for (int shift = 28; shift >= 0; shift -= 4) digits += "0123456789abcdef"[word >> shift & 15];
  }
  return digits;
}

}  // namespace ckconv::gpu
