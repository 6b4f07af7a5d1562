// The one name by which the host knows a build.

#include "kernels/common.h"

namespace skainet::SKAINET_BUILD {

extern const Kernels kKernels;
#define ENTRY(Args, name) name,
const Kernels kKernels = {layout_for, row_bytes, prepared_row_bytes, SKAINET_KERNELS(ENTRY)};
#undef ENTRY

}  // namespace skainet::SKAINET_BUILD
