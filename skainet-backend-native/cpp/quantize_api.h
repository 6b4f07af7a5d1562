// What the host and the quantiser's kernels agree on. The rules of kernel_api.h hold here too.
//
// skainet.backends.quantizer has the reference of each kernel, and skainet.tensors.grids describes
// the encodings: the kernels know none by name.
#pragma once

#include "kernel_api.h"

namespace skainet {

constexpr int kMaxSpan = 256;  // the most columns that are encoded together
constexpr int kMaxGroup = 32;
constexpr int kMaxGroups = 16;
constexpr int kMaxBlockBytes = 256;

// A block's fields are its codes and then, counted from their end, these.
enum Field { kScales = 0, kMinimums = kMaxGroups, kUnit = 2 * kMaxGroups, kMinimumUnit, kFields };

// `n_bits` of (a field + bias), from bit `shift` on, are stored at a bit of the block.
struct Piece {
  int32_t field, bias, shift, n_bits, position;
};

// The levels on which a trial puts a group's two anchors.
struct Trial {
  float first, second;
};

// A weight is scale * (level - zero) + offset, with a scale and an offset for each group.
struct Grid {
  int block_size, block_bytes, group_size;
  int top, zero;  // levels go from 0 to `top`
  bool has_offset;
  int most_multiple;  // of the block's unit, that a scale can be; 0 if a scale is an F16
  bool is_uneven;     // whether there are just 16 levels, which follow
  uint8_t levels[16], thresholds[16];
  const Piece* pieces;
  int n_pieces;
};

// Encodes rows, for the least sum of importance * error^2. No span's bytes depend on another's.
struct Encode {
  Grid grid;
  const Trial* trials;  // with none, a group's largest magnitude goes on the top level
  int n_trials;
  const uint8_t* source;
  Encoding source_encoding;  // F32, F16 or BF16
  int n_rows, columns, span;
  const float* importance;  // (columns)
  const int32_t* order;     // (spans, span): the columns in the order of their rounding
  const float* feedback;    // (spans, span, span) from `Factor`, in that order; or null
  uint8_t* out;
  float* errors;  // (spans, n_rows); not finite if a value is not
};

// For span s and j <= i: moments[s, i * (i + 1) / 2 + j] += the sum over rows of x[s, i] * x[s, j].
struct AddMoments {
  In x;
  int n_rows, span;
  float* moments;
};

// In place, regresses each variable of a matrix of moments on the later ones. The diagonal becomes
// the variance that is left, and the rest of the row minus the coefficients.
struct Factor {
  float* matrices;
  int count, span;
};

struct QuantizeKernels {
  Kernel<Encode> encode;
  Kernel<AddMoments> add_moments;
  Kernel<Factor> factor;
};

}  // namespace skainet
