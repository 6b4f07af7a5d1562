// The builds of the kernels in this library, and which of them this machine can run.
#pragma once

#include <string>
#include <vector>

#include "kernel_api.h"

namespace skainet {

struct Build {
  std::string name;
  const Kernels* kernels;
  bool is_usable;  // the CPU has the instructions, and the OS saves their registers
};

// Fastest first.
const std::vector<Build>& builds();

// Throws std::invalid_argument unless the build can run here.
const Build& usable_build(const std::string& name);

// An x86 CPU's vendor and family, such as "AuthenticAMD 26"; empty for any other.
std::string cpu_family();

}  // namespace skainet
