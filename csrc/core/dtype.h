// Written by scripts/generate_op_tables.py from ckconv_ort/ops. Do not edit.
// clang-format off
#pragma once

#include <cstddef>

namespace ckconv {

// The values are ONNX's element types.
enum class DType { f32 = 1, uint8 = 2, int8 = 3, int32 = 6, int64 = 7, boolean = 9, f16 = 10, bf16 = 16, f8 = 17, f8_fnuz = 18 };

enum class TypeKind { float_number, signed_number, unsigned_number };

struct TypeRecord {
  const char* name;
  int bits;
  TypeKind kind;
  DType accumulator;
};

// Always inlined, since files that are built for different processors must share no function.
[[gnu::always_inline]] constexpr TypeRecord record_of(DType dtype) {
  switch (dtype) {
    case DType::f32: return {"fp32", 32, TypeKind::float_number, DType::f32};
    case DType::uint8: return {"uint8", 8, TypeKind::unsigned_number, DType::int32};
    case DType::int8: return {"int8", 8, TypeKind::signed_number, DType::int32};
    case DType::int32: return {"int32", 32, TypeKind::signed_number, DType::int32};
    case DType::int64: return {"int64", 64, TypeKind::signed_number, DType::int64};
    case DType::boolean: return {"boolean", 8, TypeKind::unsigned_number, DType::int32};
    case DType::f16: return {"fp16", 16, TypeKind::float_number, DType::f32};
    case DType::bf16: return {"bf16", 16, TypeKind::float_number, DType::f32};
    case DType::f8: return {"fp8", 8, TypeKind::float_number, DType::f32};
    case DType::f8_fnuz: return {"fp8_fnuz", 8, TypeKind::float_number, DType::f32};
  }
  __builtin_unreachable();
}

[[gnu::always_inline]] constexpr size_t size_of(DType dtype) { return record_of(dtype).bits / 8; }

}  // namespace ckconv
