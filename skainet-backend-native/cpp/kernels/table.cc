// The one name by which the host knows a build.

#include "kernels/common.h"

namespace skainet::SKAINET_BUILD {

extern const Kernels kKernels;
const Kernels kKernels = {
    .layout_for = layout_for,
    .row_bytes = row_bytes,
    .prepared_row_bytes = prepared_row_bytes,
    .group_by_expert = group_by_expert,
    .prepare = prepare,
    .matmul = matmul,
    .embed = embed,
    .rope_angles = rope_angles,
    .rope = rope,
    .store_kv = store_kv,
    .attend = attend,
    .norm = norm,
    .elementwise = elementwise,
    .gather = gather,
    .route = route,
    .expert_sum = expert_sum,
    .candidates = candidates,
    .short_conv = short_conv,
    .delta_rule = delta_rule,
};

}  // namespace skainet::SKAINET_BUILD
