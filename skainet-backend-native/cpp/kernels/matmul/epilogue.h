// What becomes of a tile's sums: bias, activation, gating, the residual, and the store.
#pragma once

#include "kernels/matmul/dense_panels.h"

namespace skainet::SKAINET_BUILD {

constexpr int kTileWidth = kTileVectors * kLanes;

struct Epilogue {
  const Projection& projection;
  int first_output, n_outputs;
  Batch batch;
  const int32_t* pairs;  // null unless the rows were grouped by expert
  const TileRow* gates;  // null unless the projection is gated

  // A tile's part of each row lies in other cache lines, seldom near. So rows are prefetched before
  // their last products and written just after, and the misses hide behind the arithmetic.
  INLINE void expect(int first, int count) const {
    for (int t = first; t < first + count; t++) {
      UNROLLED_FOR (int i = 0; i < kTileWidth; i += kCacheLine / 4) {
        prefetch(reinterpret_cast<uintptr_t>(projection.out[row(t)] + first_output) + 4 * i);
        if (projection.residual.data) {
          prefetch(reinterpret_cast<uintptr_t>(projection.residual[row(t)] + first_output) + 4 * i);
        }
      }
    }
  }

  // `sums` are those of row `first` on.
  [[gnu::noinline]] void write(int first, int count, const TileRow* sums) const {
    const Projection& p = projection;
    if (p.swiglu.limit != 0.0f) {
      return write(first, count, sums,
                   [&](Floats y, Floats gate) ALWAYS_INLINE { return apply(p.swiglu, gate, y); });
    }
    with_function(p.function, [&]<Function kFunction>() {
      write(first, count, sums, [is_gated = bool(gates)](Floats y, Floats gate) ALWAYS_INLINE {
        Floats activated = apply(kFunction, is_gated ? gate : y);
        return is_gated ? activated * y : activated;
      });
    });
  }

  // Works on copies of the members, which any store might otherwise have changed.
  template <class Activate>
  INLINE void write(int first, int count, const TileRow* sums, const Activate& activate) const {
    const Epilogue self = *this;
    const In residual = projection.residual;
    const Out out = projection.out;
    for (int v = 0; v * kLanes < self.n_outputs; v++) {
      int column = self.first_output + v * kLanes, lanes = self.n_outputs - v * kLanes;
      auto bias_of = [&](const Weight& w) ALWAYS_INLINE {
        return w.bias ? load(In{w.bias, out.width}[batch.expert] + column, lanes) : Floats{};
      };
      Floats bias = bias_of(projection.weight), gate_bias = bias_of(projection.gate);
      for (int t = first; t < first + count; t++) {
        Floats y = activate(sums[t - first][v] + bias,
                            self.gates ? self.gates[t][v] + gate_bias : Floats{});
        if (residual.data) y += load(residual[self.row(t)] + column, lanes);
        store(out[self.row(t)] + column, y, lanes);
      }
    }
  }

  INLINE int row(int t) const { return pairs ? pairs[batch.first + t] : batch.first + t; }
};

}  // namespace skainet::SKAINET_BUILD
