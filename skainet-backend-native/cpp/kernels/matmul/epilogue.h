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
    for_vectors(n_outputs, [&](int i, int lanes) ALWAYS_INLINE {
      int column = first_output + i, v = i / kLanes;
      auto bias_of = [&](const Weight& w) ALWAYS_INLINE {
        return w.bias ? load(In{w.bias, p.out.width}[batch.expert] + column, lanes) : Floats{};
      };
      Floats bias = bias_of(p.weight), gate_bias = bias_of(p.gate);
      for (int t = first; t < first + count; t++) {
        Floats y = sums[t - first][v] + bias;
        if (p.swiglu.limit != 0.0f) {
          y = apply(p.swiglu, gates[t][v] + gate_bias, y);
        } else {
          Floats activated = apply(p.function, gates ? gates[t][v] + gate_bias : y);
          y = gates ? activated * y : activated;
        }
        if (p.residual.data) y += load(p.residual[row(t)] + column, lanes);
        store(p.out[row(t)] + column, y, lanes);
      }
    });
  }

  INLINE int row(int t) const { return pairs ? pairs[batch.first + t] : batch.first + t; }
};

}  // namespace skainet::SKAINET_BUILD
