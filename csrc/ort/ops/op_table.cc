// Written by scripts/generate_op_tables.py from ckconv_ort/ops. Do not edit.
// clang-format off
#include <cmath>

#include "ort/ops/op.h"

namespace ckconv::ort {

extern const CreateOp kCkArgMax;
extern const CreateOp kCkArgMin;
extern const CreateOp kCkAveragePool;
extern const CreateOp kCkConcat;
extern const CreateOp kCkConv;
extern const CreateOp kCkConvAdd;
extern const CreateOp kCkConvGradBias;
extern const CreateOp kCkConvGradData;
extern const CreateOp kCkConvGradWeight;
extern const CreateOp kCkConvTranspose;
extern const CreateOp kCkConvTransposeAdd;
extern const CreateOp kCkCumSum;
extern const CreateOp kCkDilatedAveragePool;
extern const CreateOp kCkDilatedMaxPool;
extern const CreateOp kCkElementwise;
extern const CreateOp kCkExpand;
extern const CreateOp kCkFlatten;
extern const CreateOp kCkGemm;
extern const CreateOp kCkGlobalAveragePool;
extern const CreateOp kCkGroupNorm;
extern const CreateOp kCkLRN;
extern const CreateOp kCkLayerNorm;
extern const CreateOp kCkLayout;
extern const CreateOp kCkMaxPool;
extern const CreateOp kCkPad;
extern const CreateOp kCkReduceMean;
extern const CreateOp kCkReduceRows;
extern const CreateOp kCkReshape;
extern const CreateOp kCkReshapeExact;
extern const CreateOp kCkResize;
extern const CreateOp kCkResizeTo;
extern const CreateOp kCkSlice;
extern const CreateOp kCkTile;
extern const CreateOp kCkTranspose;

std::vector<OpType> op_types() {
  return {
    {.name = "CkArgMax", .create = kCkArgMax, .has_cpu_kernel = false,
     .inputs = {{"x0", 0, "dtype", false, false}},
     .outputs = {{"y", 7, "", false, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "shape", .bounds = Bounds{-1, 2147483647}, .least_length = 1, .most_length = 6},
       {.name = "axis", .bounds = Bounds{0, 5}},
       {.name = "select_last_index", .bounds = Bounds{0, 1}},}},
    {.name = "CkArgMin", .create = kCkArgMin, .has_cpu_kernel = false,
     .inputs = {{"x0", 0, "dtype", false, false}},
     .outputs = {{"y", 7, "", false, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "shape", .bounds = Bounds{-1, 2147483647}, .least_length = 1, .most_length = 6},
       {.name = "axis", .bounds = Bounds{0, 5}},
       {.name = "select_last_index", .bounds = Bounds{0, 1}},}},
    {.name = "CkAveragePool", .create = kCkAveragePool, .splits_batch = true,
     .inputs = {{"x", 0, "dtype", true, false}},
     .outputs = {{"y", 0, "dtype", true, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "channels", .bounds = Bounds{1, 2147483647}},
       {.name = "ceil_mode", .bounds = Bounds{0, 1}},
       {.name = "kernel_shape", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "strides", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "dilations", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "pads", .bounds = Bounds{0, 2147483647}, .least_length = 2, .most_length = 6},
       {.name = "auto_pad", .choices = {"NOTSET", "SAME_UPPER", "SAME_LOWER"}},
       {.name = "to_first", .bounds = Bounds{0, 4}, .least_length = 3, .most_length = 5, .in_signature = false},
       {.name = "to_last", .bounds = Bounds{0, 4}, .least_length = 3, .most_length = 5, .in_signature = false},
       {.name = "count_include_pad", .bounds = Bounds{0, 1}},}},
    {.name = "CkConcat", .create = kCkConcat, .aliases = 32,
     .inputs = {{"x0", 0, "dtype", false, false}},
     .outputs = {{"y", 0, "dtype", false, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "rank", .bounds = Bounds{1, 6}},
       {.name = "shapes", .bounds = Bounds{-1, 2147483647}, .least_length = 2, .most_length = 192},
       {.name = "axis", .bounds = Bounds{0, 5}},}},
    {.name = "CkConv", .create = kCkConv, .splits_batch = true, .zeros_if_empty = true, .aliases = 32,
     .inputs = {{"x", 0, "dtype", true, false}, {"w", 0, "dtype", false, false}, {"b", 1, "", false, false}},
     .outputs = {{"y", 0, "dtype", true, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "in_channels", .bounds = Bounds{1, 2147483647}},
       {.name = "out_channels", .bounds = Bounds{1, 2147483647}},
       {.name = "tf32", .bounds = Bounds{1, 1}},
       {.name = "group", .bounds = Bounds{1, 2147483647}},
       {.name = "kernel_shape", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "strides", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "dilations", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "pads", .bounds = Bounds{0, 2147483647}, .least_length = 2, .most_length = 6},
       {.name = "auto_pad", .choices = {"NOTSET", "SAME_UPPER", "SAME_LOWER"}},
       {.name = "to_first", .bounds = Bounds{0, 4}, .least_length = 3, .most_length = 5, .in_signature = false},
       {.name = "to_last", .bounds = Bounds{0, 4}, .least_length = 3, .most_length = 5, .in_signature = false},
       {.name = "clamp_min", .bounds = Bounds{-INFINITY, INFINITY}, .in_signature = false},
       {.name = "clamp_max", .bounds = Bounds{-INFINITY, INFINITY}, .in_signature = false},
       {.name = "expression", .bounds = Bounds{0, 2147483647}, .least_length = 4, .most_length = 128},
       {.name = "operands", .bounds = Bounds{0, 1}, .least_length = 1, .most_length = 15},}},
    {.name = "CkConvAdd", .create = kCkConvAdd, .splits_batch = true, .zeros_if_empty = true, .aliases = 32, .overwrites = 3,
     .inputs = {{"x", 0, "dtype", true, false}, {"w", 0, "dtype", false, false}, {"b", 1, "", false, false}, {"z", 0, "dtype", true, false}},
     .outputs = {{"y", 0, "dtype", true, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "in_channels", .bounds = Bounds{1, 2147483647}},
       {.name = "out_channels", .bounds = Bounds{1, 2147483647}},
       {.name = "tf32", .bounds = Bounds{1, 1}},
       {.name = "group", .bounds = Bounds{1, 2147483647}},
       {.name = "kernel_shape", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "strides", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "dilations", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "pads", .bounds = Bounds{0, 2147483647}, .least_length = 2, .most_length = 6},
       {.name = "auto_pad", .choices = {"NOTSET", "SAME_UPPER", "SAME_LOWER"}},
       {.name = "to_first", .bounds = Bounds{0, 4}, .least_length = 3, .most_length = 5, .in_signature = false},
       {.name = "to_last", .bounds = Bounds{0, 4}, .least_length = 3, .most_length = 5, .in_signature = false},
       {.name = "clamp_min", .bounds = Bounds{-INFINITY, INFINITY}, .in_signature = false},
       {.name = "clamp_max", .bounds = Bounds{-INFINITY, INFINITY}, .in_signature = false},
       {.name = "expression", .bounds = Bounds{0, 2147483647}, .least_length = 4, .most_length = 128},
       {.name = "operands", .bounds = Bounds{0, 1}, .least_length = 1, .most_length = 15},}},
    {.name = "CkConvGradBias", .create = kCkConvGradBias, .splits_batch = true,
     .inputs = {{"dy", 0, "dtype", true, false}},
     .outputs = {{"y", 0, "dtype", false, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "channels", .bounds = Bounds{1, 2147483647}},
       {.name = "to_first", .bounds = Bounds{0, 4}, .least_length = 3, .most_length = 5, .in_signature = false},
       {.name = "to_last", .bounds = Bounds{0, 4}, .least_length = 3, .most_length = 5, .in_signature = false},}},
    {.name = "CkConvGradData", .create = kCkConvGradData, .splits_batch = true,
     .inputs = {{"dy", 0, "dtype", true, false}, {"w", 0, "dtype", false, false}, {"x", 0, "dtype", true, false}},
     .outputs = {{"y", 0, "dtype", true, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "in_channels", .bounds = Bounds{1, 2147483647}},
       {.name = "out_channels", .bounds = Bounds{1, 2147483647}},
       {.name = "tf32", .bounds = Bounds{1, 1}},
       {.name = "group", .bounds = Bounds{1, 2147483647}},
       {.name = "kernel_shape", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "strides", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "dilations", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "pads", .bounds = Bounds{0, 2147483647}, .least_length = 2, .most_length = 6},
       {.name = "auto_pad", .choices = {"NOTSET", "SAME_UPPER", "SAME_LOWER"}},
       {.name = "to_first", .bounds = Bounds{0, 4}, .least_length = 3, .most_length = 5, .in_signature = false},
       {.name = "to_last", .bounds = Bounds{0, 4}, .least_length = 3, .most_length = 5, .in_signature = false},}},
    {.name = "CkConvGradWeight", .create = kCkConvGradWeight, .splits_batch = true,
     .inputs = {{"dy", 0, "dtype", true, false}, {"x", 0, "dtype", true, false}},
     .outputs = {{"y", 0, "dtype", false, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "in_channels", .bounds = Bounds{1, 2147483647}},
       {.name = "out_channels", .bounds = Bounds{1, 2147483647}},
       {.name = "tf32", .bounds = Bounds{1, 1}},
       {.name = "group", .bounds = Bounds{1, 2147483647}},
       {.name = "kernel_shape", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "strides", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "dilations", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "pads", .bounds = Bounds{0, 2147483647}, .least_length = 2, .most_length = 6},
       {.name = "auto_pad", .choices = {"NOTSET", "SAME_UPPER", "SAME_LOWER"}},
       {.name = "to_first", .bounds = Bounds{0, 4}, .least_length = 3, .most_length = 5, .in_signature = false},
       {.name = "to_last", .bounds = Bounds{0, 4}, .least_length = 3, .most_length = 5, .in_signature = false},}},
    {.name = "CkConvTranspose", .create = kCkConvTranspose, .splits_batch = true, .zeros_if_empty = true, .aliases = 32,
     .inputs = {{"x", 0, "dtype", true, false}, {"w", 0, "dtype", false, false}, {"b", 1, "", false, false}},
     .outputs = {{"y", 0, "dtype", true, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "in_channels", .bounds = Bounds{1, 2147483647}},
       {.name = "out_channels", .bounds = Bounds{1, 2147483647}},
       {.name = "tf32", .bounds = Bounds{1, 1}},
       {.name = "group", .bounds = Bounds{1, 2147483647}},
       {.name = "kernel_shape", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "strides", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "dilations", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "pads", .bounds = Bounds{0, 2147483647}, .least_length = 2, .most_length = 6},
       {.name = "auto_pad", .choices = {"NOTSET", "SAME_UPPER", "SAME_LOWER"}},
       {.name = "to_first", .bounds = Bounds{0, 4}, .least_length = 3, .most_length = 5, .in_signature = false},
       {.name = "to_last", .bounds = Bounds{0, 4}, .least_length = 3, .most_length = 5, .in_signature = false},
       {.name = "output_padding", .bounds = Bounds{0, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "output_shape", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "clamp_min", .bounds = Bounds{-INFINITY, INFINITY}, .in_signature = false},
       {.name = "clamp_max", .bounds = Bounds{-INFINITY, INFINITY}, .in_signature = false},
       {.name = "expression", .bounds = Bounds{0, 2147483647}, .least_length = 4, .most_length = 128},
       {.name = "operands", .bounds = Bounds{0, 1}, .least_length = 1, .most_length = 15},}},
    {.name = "CkConvTransposeAdd", .create = kCkConvTransposeAdd, .splits_batch = true, .zeros_if_empty = true, .aliases = 32, .overwrites = 3,
     .inputs = {{"x", 0, "dtype", true, false}, {"w", 0, "dtype", false, false}, {"b", 1, "", false, false}, {"z", 0, "dtype", true, false}},
     .outputs = {{"y", 0, "dtype", true, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "in_channels", .bounds = Bounds{1, 2147483647}},
       {.name = "out_channels", .bounds = Bounds{1, 2147483647}},
       {.name = "tf32", .bounds = Bounds{1, 1}},
       {.name = "group", .bounds = Bounds{1, 2147483647}},
       {.name = "kernel_shape", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "strides", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "dilations", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "pads", .bounds = Bounds{0, 2147483647}, .least_length = 2, .most_length = 6},
       {.name = "auto_pad", .choices = {"NOTSET", "SAME_UPPER", "SAME_LOWER"}},
       {.name = "to_first", .bounds = Bounds{0, 4}, .least_length = 3, .most_length = 5, .in_signature = false},
       {.name = "to_last", .bounds = Bounds{0, 4}, .least_length = 3, .most_length = 5, .in_signature = false},
       {.name = "output_padding", .bounds = Bounds{0, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "output_shape", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "clamp_min", .bounds = Bounds{-INFINITY, INFINITY}, .in_signature = false},
       {.name = "clamp_max", .bounds = Bounds{-INFINITY, INFINITY}, .in_signature = false},
       {.name = "expression", .bounds = Bounds{0, 2147483647}, .least_length = 4, .most_length = 128},
       {.name = "operands", .bounds = Bounds{0, 1}, .least_length = 1, .most_length = 15},}},
    {.name = "CkCumSum", .create = kCkCumSum, .has_cpu_kernel = false,
     .inputs = {{"x0", 0, "in_dtype", false, false}},
     .outputs = {{"y", 0, "dtype", false, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "in_dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "shape", .bounds = Bounds{-1, 2147483647}, .least_length = 1, .most_length = 6},
       {.name = "axis", .bounds = Bounds{0, 5}},
       {.name = "exclusive", .bounds = Bounds{0, 1}},
       {.name = "reverse", .bounds = Bounds{0, 1}},}},
    {.name = "CkDilatedAveragePool", .create = kCkDilatedAveragePool, .splits_batch = true,
     .inputs = {{"x", 0, "dtype", true, false}},
     .outputs = {{"y", 0, "dtype", true, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "channels", .bounds = Bounds{1, 2147483647}},
       {.name = "ceil_mode", .bounds = Bounds{0, 1}},
       {.name = "kernel_shape", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "strides", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "dilations", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "pads", .bounds = Bounds{0, 2147483647}, .least_length = 2, .most_length = 6},
       {.name = "auto_pad", .choices = {"NOTSET", "SAME_UPPER", "SAME_LOWER"}},
       {.name = "to_first", .bounds = Bounds{0, 4}, .least_length = 3, .most_length = 5, .in_signature = false},
       {.name = "to_last", .bounds = Bounds{0, 4}, .least_length = 3, .most_length = 5, .in_signature = false},
       {.name = "count_include_pad", .bounds = Bounds{0, 1}},}},
    {.name = "CkDilatedMaxPool", .create = kCkDilatedMaxPool, .splits_batch = true,
     .inputs = {{"x", 0, "dtype", true, false}},
     .outputs = {{"y", 0, "dtype", true, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "channels", .bounds = Bounds{1, 2147483647}},
       {.name = "ceil_mode", .bounds = Bounds{0, 1}},
       {.name = "kernel_shape", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "strides", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "dilations", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "pads", .bounds = Bounds{0, 2147483647}, .least_length = 2, .most_length = 6},
       {.name = "auto_pad", .choices = {"NOTSET", "SAME_UPPER", "SAME_LOWER"}},
       {.name = "to_first", .bounds = Bounds{0, 4}, .least_length = 3, .most_length = 5, .in_signature = false},
       {.name = "to_last", .bounds = Bounds{0, 4}, .least_length = 3, .most_length = 5, .in_signature = false},}},
    {.name = "CkElementwise", .create = kCkElementwise, .aliases = 128,
     .inputs = {},
     .outputs = {{"y", 0, "dtype", false, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "in_dtypes", .dtypes = {DType::f32, DType::f16, DType::bf16}, .least_length = 1, .most_length = 16},
       {.name = "rank", .bounds = Bounds{1, 6}},
       {.name = "shapes", .bounds = Bounds{-1, 2147483647}, .least_length = 1, .most_length = 96},
       {.name = "expression", .bounds = Bounds{0, 2147483647}, .least_length = 4, .most_length = 128},}},
    {.name = "CkExpand", .create = kCkExpand, .has_cpu_kernel = false,
     .inputs = {{"x0", 0, "dtype", false, false}, {"x1", 7, "", false, true}},
     .outputs = {{"y", 0, "dtype", false, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "shape", .bounds = Bounds{-1, 2147483647}, .least_length = 1, .most_length = 6},
       {.name = "result_shape", .bounds = Bounds{-1, 2147483647}, .least_length = 1, .most_length = 6},}},
    {.name = "CkFlatten", .create = kCkFlatten, .splits_batch = true, .is_view = true,
     .inputs = {{"x", 0, "dtype", true, false}},
     .outputs = {{"y", 0, "dtype", true, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16, DType::uint8, DType::boolean, DType::int64}},}},
    {.name = "CkGemm", .create = kCkGemm, .splits_batch = true, .zeros_if_empty = true, .aliases = 32,
     .inputs = {{"x", 0, "dtype", true, false}, {"w", 0, "dtype", false, false}, {"b", 1, "", false, false}},
     .outputs = {{"y", 0, "dtype", true, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "in_channels", .bounds = Bounds{1, 2147483647}},
       {.name = "out_channels", .bounds = Bounds{1, 2147483647}},
       {.name = "tf32", .bounds = Bounds{1, 1}},
       {.name = "clamp_min", .bounds = Bounds{-INFINITY, INFINITY}, .in_signature = false},
       {.name = "clamp_max", .bounds = Bounds{-INFINITY, INFINITY}, .in_signature = false},
       {.name = "expression", .bounds = Bounds{0, 2147483647}, .least_length = 4, .most_length = 128},
       {.name = "operands", .bounds = Bounds{0, 1}, .least_length = 1, .most_length = 15},}},
    {.name = "CkGlobalAveragePool", .create = kCkGlobalAveragePool, .splits_batch = true,
     .inputs = {{"x", 0, "dtype", true, false}},
     .outputs = {{"y", 0, "dtype", true, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "channels", .bounds = Bounds{1, 2147483647}},
       {.name = "to_first", .bounds = Bounds{0, 4}, .least_length = 3, .most_length = 5, .in_signature = false},
       {.name = "to_last", .bounds = Bounds{0, 4}, .least_length = 3, .most_length = 5, .in_signature = false},}},
    {.name = "CkGroupNorm", .create = kCkGroupNorm,
     .inputs = {{"x0", 0, "dtype", false, false}, {"x1", 1, "", false, false}, {"x2", 1, "", false, false}},
     .outputs = {{"y", 0, "dtype", false, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "shape", .bounds = Bounds{-1, 2147483647}, .least_length = 2, .most_length = 6},
       {.name = "groups", .bounds = Bounds{1, 2147483647}},
       {.name = "epsilon", .bounds = Bounds{0, 3.4028234663852886e+38}},}},
    {.name = "CkLRN", .create = kCkLRN, .has_cpu_kernel = false,
     .inputs = {{"x0", 0, "dtype", false, false}},
     .outputs = {{"y", 0, "dtype", false, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "shape", .bounds = Bounds{-1, 2147483647}, .least_length = 4, .most_length = 4},
       {.name = "size", .bounds = Bounds{1, 2147483647}},
       {.name = "alpha", .bounds = Bounds{1.401298464324817e-45, 3.4028234663852886e+38}},
       {.name = "beta", .bounds = Bounds{1.401298464324817e-45, 3.4028234663852886e+38}},
       {.name = "bias", .bounds = Bounds{0, 3.4028234663852886e+38}},}},
    {.name = "CkLayerNorm", .create = kCkLayerNorm,
     .inputs = {{"x0", 0, "dtype", false, false}, {"x1", 1, "", false, false}, {"x2", 1, "", false, false}},
     .outputs = {{"y", 0, "dtype", false, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "shape", .bounds = Bounds{-1, 2147483647}, .least_length = 1, .most_length = 6},
       {.name = "epsilon", .bounds = Bounds{0, 3.4028234663852886e+38}},}},
    {.name = "CkLayout", .create = kCkLayout, .splits_batch = true,
     .inputs = {{"x", 0, "in_dtype", true, false}},
     .outputs = {{"y", 0, "dtype", true, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "in_dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "channels", .bounds = Bounds{1, 2147483647}},
       {.name = "channels_last", .bounds = Bounds{0, 1}},
       {.name = "perm", .bounds = Bounds{0, 4}, .least_length = 2, .most_length = 5},}},
    {.name = "CkMaxPool", .create = kCkMaxPool, .splits_batch = true,
     .inputs = {{"x", 0, "dtype", true, false}},
     .outputs = {{"y", 0, "dtype", true, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "channels", .bounds = Bounds{1, 2147483647}},
       {.name = "ceil_mode", .bounds = Bounds{0, 1}},
       {.name = "kernel_shape", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "strides", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "dilations", .bounds = Bounds{1, 2147483647}, .least_length = 1, .most_length = 3},
       {.name = "pads", .bounds = Bounds{0, 2147483647}, .least_length = 2, .most_length = 6},
       {.name = "auto_pad", .choices = {"NOTSET", "SAME_UPPER", "SAME_LOWER"}},
       {.name = "to_first", .bounds = Bounds{0, 4}, .least_length = 3, .most_length = 5, .in_signature = false},
       {.name = "to_last", .bounds = Bounds{0, 4}, .least_length = 3, .most_length = 5, .in_signature = false},}},
    {.name = "CkPad", .create = kCkPad,
     .inputs = {{"x0", 0, "dtype", false, false}},
     .outputs = {{"y", 0, "dtype", false, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "shape", .bounds = Bounds{-1, 2147483647}, .least_length = 1, .most_length = 6},
       {.name = "pads", .bounds = Bounds{0, 2147483647}, .least_length = 2, .most_length = 12},
       {.name = "mode", .choices = {"constant", "reflect", "edge"}},
       {.name = "fill"},}},
    {.name = "CkReduceMean", .create = kCkReduceMean, .zeros_if_empty = true,
     .inputs = {{"x0", 0, "dtype", false, false}},
     .outputs = {{"y", 0, "dtype", false, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "shape", .bounds = Bounds{-1, 2147483647}, .least_length = 1, .most_length = 6},
       {.name = "axes", .bounds = Bounds{0, 5}, .least_length = 1, .most_length = 6},}},
    {.name = "CkReduceRows", .create = kCkReduceRows, .aliases = 32,
     .inputs = {},
     .outputs = {{"y", 0, "dtype", false, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "in_dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "rank", .bounds = Bounds{1, 6}},
       {.name = "shapes", .bounds = Bounds{-1, 2147483647}, .least_length = 1, .most_length = 24},
       {.name = "axes", .bounds = Bounds{0, 5}, .least_length = 1, .most_length = 6},
       {.name = "expression", .bounds = Bounds{0, 2147483647}, .least_length = 4, .most_length = 64},}},
    {.name = "CkReshape", .create = kCkReshape, .is_view = true,
     .inputs = {{"x0", 0, "dtype", false, false}, {"x1", 7, "", false, true}},
     .outputs = {{"y", 0, "dtype", false, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16, DType::uint8, DType::boolean, DType::int64}},}},
    {.name = "CkReshapeExact", .create = kCkReshapeExact, .is_view = true,
     .inputs = {{"x0", 0, "dtype", false, false}, {"x1", 7, "", false, true}},
     .outputs = {{"y", 0, "dtype", false, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16, DType::uint8, DType::boolean, DType::int64}},}},
    {.name = "CkResize", .create = kCkResize,
     .inputs = {{"x0", 0, "dtype", false, false}},
     .outputs = {{"y", 0, "dtype", false, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "shape", .bounds = Bounds{-1, 2147483647}, .least_length = 3, .most_length = 5},
       {.name = "mode", .choices = {"nearest", "linear"}},
       {.name = "coordinates", .choices = {"half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"}},
       {.name = "nearest_mode", .choices = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}},
       {.name = "scales", .bounds = Bounds{1.401298464324817e-45, 3.4028234663852886e+38}, .least_length = 3, .most_length = 5},}},
    {.name = "CkResizeTo", .create = kCkResizeTo,
     .inputs = {{"x0", 0, "dtype", false, false}, {"x1", 7, "", false, true}},
     .outputs = {{"y", 0, "dtype", false, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "shape", .bounds = Bounds{-1, 2147483647}, .least_length = 3, .most_length = 5},
       {.name = "mode", .choices = {"nearest", "linear"}},
       {.name = "coordinates", .choices = {"half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"}},
       {.name = "nearest_mode", .choices = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}},}},
    {.name = "CkSlice", .create = kCkSlice,
     .inputs = {{"x0", 0, "dtype", false, false}},
     .outputs = {{"y", 0, "dtype", false, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "shape", .bounds = Bounds{-1, 2147483647}, .least_length = 1, .most_length = 6},
       {.name = "starts", .bounds = Bounds{-2147483648, 2147483647}, .least_length = 1, .most_length = 6},
       {.name = "ends", .bounds = Bounds{-2147483648, 2147483647}, .least_length = 1, .most_length = 6},
       {.name = "steps", .bounds = Bounds{-2147483648, 2147483647}, .least_length = 1, .most_length = 6},}},
    {.name = "CkTile", .create = kCkTile, .has_cpu_kernel = false,
     .inputs = {{"x0", 0, "dtype", false, false}, {"x1", 7, "", false, true}},
     .outputs = {{"y", 0, "dtype", false, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "shape", .bounds = Bounds{-1, 2147483647}, .least_length = 1, .most_length = 6},
       {.name = "result_shape", .bounds = Bounds{-1, 2147483647}, .least_length = 1, .most_length = 6},}},
    {.name = "CkTranspose", .create = kCkTranspose,
     .inputs = {{"x0", 0, "dtype", false, false}},
     .outputs = {{"y", 0, "dtype", false, false}},
     .attributes = {
       {.name = "dtype", .dtypes = {DType::f32, DType::f16, DType::bf16}},
       {.name = "shape", .bounds = Bounds{-1, 2147483647}, .least_length = 1, .most_length = 6},
       {.name = "perm", .bounds = Bounds{0, 5}, .least_length = 1, .most_length = 6},}},
  };
}

}  // namespace ckconv::ort
