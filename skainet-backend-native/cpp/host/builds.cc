#include "host/builds.h"

#include <cstdio>
#include <stdexcept>

#if defined(__x86_64__)
#include <cpuid.h>
#endif
#if defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__aarch64__) && defined(_WIN32)
#include <windows.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace skainet {

// CMake writes builds.inc, with a line BUILD(namespace, "name") for each build that it compiles.
#define BUILD(space, name)       \
  namespace space {              \
  extern const Kernels kKernels; \
  }
#include "builds.inc"
#undef BUILD

namespace {

// For each build, under its namespace's name: whether it can run.
struct Support {
  bool avx512_bf16, avx512_vnni, avx2_vnni, avx2_fma, neon_i8mm, neon_dotprod;
  bool neon_basic = true, portable = true;  // wherever they compile
};

#if defined(__APPLE__)
bool system_has(const char* name) {
  int value = 0;
  size_t size = sizeof value;
  return sysctlbyname(name, &value, &size, nullptr, 0) == 0 && value;
}
#endif

#if defined(__x86_64__) && defined(__APPLE__)
// macOS enables a thread's AVX-512 state on first use, so XGETBV does not tell. Before 12.2, which
// is Darwin 21.3, a signal could clear the mask registers.
bool system_saves_zmm() {
  char release[32] = {};
  size_t size = sizeof release - 1;
  int major = 0, minor = 0;
  sysctlbyname("kern.osrelease", release, &size, nullptr, 0);
  std::sscanf(release, "%d.%d", &major, &minor);
  return 100 * major + minor >= 2103 && system_has("hw.optional.avx512f");
}
#endif

#if defined(__x86_64__)

struct Leaf {
  unsigned a = 0, b = 0, c = 0, d = 0;
  Leaf(unsigned leaf, unsigned subleaf) { __get_cpuid_count(leaf, subleaf, &a, &b, &c, &d); }
};

template <class... Bits>
bool has(unsigned word, Bits... bits) {
  return ((word >> bits & 1) && ...);
}

Support detect() {
  Support support{};
  Leaf basic(1, 0), extended(7, 0), further(7, 1);
  if (!has(basic.c, 27)) return support;  // OSXSAVE
  unsigned saved, high;
  asm volatile("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
#if defined(__APPLE__)
  bool saves_zmm = system_saves_zmm();
#else
  bool saves_zmm = has(saved, 5, 6, 7);
#endif
  if (extended.a < 1) further.a = 0;
  // XMM and YMM state; FMA, AVX and F16C; AVX2.
  support.avx2_fma = has(saved, 1, 2) && has(basic.c, 12, 28, 29) && has(extended.b, 5);
  support.avx2_vnni = support.avx2_fma && has(further.a, 4);
  // AVX-512 F, DQ, BW and VL; VNNI.
  support.avx512_vnni =
      support.avx2_fma && saves_zmm && has(extended.b, 16, 17, 30, 31) && has(extended.c, 11);
  support.avx512_bf16 = support.avx512_vnni && has(further.a, 5);
  return support;
}

#else

Support detect() {
  Support support{};
#if defined(__aarch64__) && defined(__APPLE__)
  support.neon_dotprod = true;  // every Mac with an Arm CPU
  support.neon_i8mm = system_has("hw.optional.arm.FEAT_I8MM");
#elif defined(__aarch64__) && defined(_WIN32)
  support.neon_dotprod = IsProcessorFeaturePresent(PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE);
  // PF_ARM_V82_I8MM_INSTRUCTIONS_AVAILABLE, which older SDKs do not name.
  support.neon_i8mm = IsProcessorFeaturePresent(66);
#elif defined(__aarch64__) && defined(__linux__)
  support.neon_dotprod = getauxval(AT_HWCAP) >> 20 & 1;  // HWCAP_ASIMDDP
  support.neon_i8mm = getauxval(AT_HWCAP2) >> 13 & 1;    // HWCAP2_I8MM
#endif
  support.neon_i8mm &= support.neon_dotprod;
  return support;
}

#endif

}  // namespace

const std::vector<Build>& builds() {
  static const Support support = detect();
  static const std::vector<Build> all = {
#define BUILD(space, name) {name, &space::kKernels, support.space},
#include "builds.inc"
#undef BUILD
  };
  return all;
}

const Build& usable_build(const std::string& name) {
  for (const Build& build : builds()) {
    if (build.name == name && build.is_usable) return build;
  }
  throw std::invalid_argument("the build " + name + " cannot run here");
}

std::string cpu_family() {
#if defined(__x86_64__)
  Leaf vendor(0, 0), basic(1, 0);
  const unsigned letters[] = {vendor.b, vendor.d, vendor.c};
  unsigned family = basic.a >> 8 & 15, extension = family == 15 ? basic.a >> 20 & 255 : 0;
  return std::string(reinterpret_cast<const char*>(letters), sizeof letters) + " " +
         std::to_string(family + extension);
#else
  return "";
#endif
}

}  // namespace skainet
