#include "sim/isa/spelling.h"

#include <utility>

namespace ckconv::sim {
namespace {

// Parts of mnemonics. The first that is found is replaced.
constexpr std::pair<std::string_view, std::string_view> kRenamed[] = {
    // Carries
    {"_nc_", "_"},
    {"v_add_co_ci_", "v_addc_co_"},
    {"v_sub_co_ci_", "v_subb_co_"},
    {"v_subrev_co_ci_", "v_subbrev_co_"},
    {"v_mad_co_", "v_mad_"},
    {"s_add_co_ci_", "s_addc_"},
    {"s_sub_co_ci_", "s_subb_"},
    {"s_add_co_", "s_add_"},
    {"s_sub_co_", "s_sub_"},
    {"s_addk_co_", "s_addk_"},
    // Bits
    {"_not0_", "n1_"},
    {"_not1_", "n2_"},
    {"v_clz_i32_u32", "v_ffbh_u32"},
    {"v_cls_i32", "v_ffbh_i32"},
    {"v_ctz_i32_b32", "v_ffbl_b32"},
    {"s_clz_i32_u", "s_flbit_i32_b"},
    {"s_cls_i32", "s_flbit_i32"},
    {"s_ctz_i32_", "s_ff1_i32_"},
    // Floats
    {"_t_f", "_tru_f"},
    {"_dx9_zero_", "_legacy_"},
    {"_dot2acc_", "_dot2c_"},
    {"_cvt_pk_rtz_", "_cvt_pkrtz_"},
    {"_cvt_floor_", "_cvt_flr_"},
    {"_cvt_nearest_", "_cvt_rpi_"},
    // LDS
    {"ds_storexchg_", "ds_wrxchg_"},
    {"ds_load_2addr_stride64_", "ds_read2st64_"},
    {"ds_load_2addr_", "ds_read2_"},
    {"ds_load_", "ds_read_"},
    {"ds_store_2addr_stride64_", "ds_write2st64_"},
    {"ds_store_2addr_", "ds_write2_"},
    {"ds_store_", "ds_write_"},
    // Other memory
    {"_d16_b16", "_short_d16"},
    {"_d16_u8", "_ubyte_d16"},
    {"_d16_i8", "_sbyte_d16"},
    {"_d16_hi_b16", "_short_d16_hi"},
    {"_d16_hi_b8", "_byte_d16_hi"},
    {"_d16_hi_u8", "_ubyte_d16_hi"},
    {"_d16_hi_i8", "_sbyte_d16_hi"},
    {"atomic_swap_b", "atomic_wrxchg_b"},
    {"atomic_cmpswap_b", "atomic_cmpstore_b"},
};

}  // namespace

std::string cdna_spelling(std::string_view mnemonic) {
  std::string name(mnemonic);
  for (const auto& [rdna, cdna] : kRenamed) {
    if (const size_t at = name.find(rdna); at != name.npos) {
      return name.replace(at, rdna.size(), cdna);
    }
  }
  return name;
}

}  // namespace ckconv::sim
