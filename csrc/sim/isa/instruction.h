// An instruction, decoded once into what its execution needs.
#pragma once

#include "sim/numeric.h"

namespace ckconv::sim {

struct Wave;
struct Instruction;
struct LaneInputs;

// Registers keep their hardware numbers. Accumulators follow the vector registers.
constexpr u16 kVcc = 106, kFirstTrapRegister = 108, kM0 = 124, kExec = 126, kScalarRegisters = 128;
constexpr u16 kFirstAccumulator = 256, kVectorRegisters = 512;

// The high words of the flat addresses that stand for LDS and for scratch.
constexpr u32 kLdsAperture = 0x10000, kScratchAperture = 0x20000;

// How an operand's bits are read. Operations see the 16-bit types widened to 32 bits.
enum class Type : u8 {
  U32,
  I32,
  F32,
  U16,
  I16,
  F16,
  RawF16,    // the bits of an fp16, not widened to a float
  RawF16x2,  // the bits of two
  RawBf16x2,
  U64,
  I64,
  F64,
  Mask,  // a bit for each lane, in one or two scalar registers
};

constexpr bool is_16_bit(Type type) { return type >= Type::U16 && type <= Type::RawF16; }
constexpr bool is_64_bit(Type type) { return type >= Type::U64 && type <= Type::F64; }

enum class Place : u8 { None, Vector, Scalar, Constant };

struct Operand {
  u64 constant = 0;
  u16 reg = 0;
  Place place = Place::None;
  u8 dwords = 1;
  Type type = Type::U32;
  u8 shift = 0, width = 32;  // the field of the register that is read or written
  bool sign_extend : 1 = false;
  bool absolute : 1 = false;
  bool negate : 1 = false;
  bool flushes : 1 = false;    // a subnormal fp16 is read as zero
  bool keep_rest : 1 = false;  // a write leaves the bits outside the field as they were
  bool converted : 1 = false;  // the operation does not see the register's bits as they are

  explicit operator bool() const { return place != Place::None; }
};

// A data-parallel primitive: the first source comes from another lane.
struct Dpp {
  enum Pattern : u8 {
    None,
    QuadPermute,
    RowShiftLeft,
    RowShiftRight,
    RowRotateRight,
    WaveShiftLeft,
    WaveShiftRight,
    WaveRotateLeft,
    WaveRotateRight,
    RowMirror,
    RowHalfMirror,
    RowBroadcast,
    RowShare,
    RowXor,
    EightPermute,
  };
  Pattern pattern;
  u8 row_mask, bank_mask;
  bool zero_if_missing;
  bool reads_inactive;
  u32 amount;
};

using Execute = void (*)(Wave&, const Instruction&);
using LaneFunction = void (*)(u32* results, const LaneInputs&);
using ScalarFunction = u64 (*)(u64 a, u64 b, bool& scc);
using AtomicFunction = u64 (*)(u64 old, u64 data, u64 second_data);

struct VectorDetail {
  LaneFunction function;
  u8 sources;
  bool clamp;
  bool writes_exec;
  u8 immediate;
  Dpp dpp;
};

// Two operations that are issued together.
struct DualDetail {
  LaneFunction functions[2];
  u8 sources[2];
};

// Of a matrix, from the widest to the narrowest.
enum class Element : u8 { F32, Xf32, I32, F16, Bf16, I8, U8, Fp8, Bf8, Fp8Fnuz, Bf8Fnuz };

struct MatrixDetail {
  Element factors[2];
  u8 blocks;
  u8 items;  // elements of A, and of B, in each lane
  u8 broadcast_size, broadcast_block, b_pattern;
};

struct WmmaDetail {
  Element factors[2], sum;
  bool clamp;                  // an integer sum saturates
  bool high_half;              // of the registers that hold 16-bit sums
  u8 negate_low, negate_high;  // a bit for each of A, B and C
};

// How a lane's bytes in memory map to its registers.
struct Transfer {
  u8 bytes;
  bool sign_extend;
  bool d16;  // the value takes half a register
  bool high_half;
};

struct MemoryDetail {
  AtomicFunction atomic;
  i32 offset, second_offset;
  Transfer transfer;
  bool indexed, offset_in_register;  // what a buffer instruction's address registers hold
};

struct Instruction {
  Execute execute = nullptr;
  union {
    MemoryDetail memory{};
    VectorDetail vector;
    DualDetail dual;
    MatrixDetail matrix;
    WmmaDetail wmma;
    ScalarFunction scalar;
  };
  Operand dst;
  Operand flag_dst;    // a carry or the like
  Operand second_dst;  // of a dual instruction
  Operand src[6];  // the last three are for a packed instruction's high half, or a second operation
};

}  // namespace ckconv::sim
