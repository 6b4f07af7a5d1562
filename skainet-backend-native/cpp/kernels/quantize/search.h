// Chooses a group's scale and offset. Each lane of a vector holds another row's group.
#pragma once

#include "kernels/common.h"
#include "quantize_api.h"

namespace skainet::SKAINET_BUILD {

// Later trials must be better by this share, so that rounding does not decide between equals.
constexpr float kTieBreak = 1e-4f;

INLINE Floats clamp(Floats x, float low, float high) {
  return min(max(x, splat(low)), splat(high));
}
INLINE Floats nearest_integer(Floats x) { return (x + 0x1.8p23f) - 0x1.8p23f; }
INLINE Ints to_ints(Floats x) { return __builtin_convertvector(x, Ints); }
INLINE Floats quotient(Floats a, Floats b) { return abs(b) > 1e-30f ? a / b : Floats{}; }

INLINE Floats nearest_half(Floats x) {
  uint16_t halves[kLanes];
  store_halves(halves, x);
  return load_halves(halves);
}

struct Rounded {
  Ints code;
  Floats level;
};

// The level nearest to `place`. Both tables begin with 0, so a lane's upper bytes stay 0.
template <bool kUneven>
INLINE Rounded nearest_level(const Grid& grid, Floats place) {
  place = clamp(place, 0, grid.top);
  if constexpr (kUneven) {
    auto entry = [](const uint8_t* table, Ints index) ALWAYS_INLINE {
      return (Ints)lookup(reinterpret_cast<const int8_t*>(table), (Words)index);
    };
    Ints whole = to_ints(place), code{};
    UNROLLED_FOR (int bit = 8; bit; bit /= 2) {
      code = whole >= entry(grid.thresholds, code | bit) ? code | bit : code;
    }
    return {code, to_floats(entry(grid.levels, code))};
  }
  Floats level = nearest_integer(place);
  return {to_ints(level), level};
}

// The two values by which trials place a group: its least and greatest, or without an offset 0
// and the one of greatest magnitude.
struct Anchors {
  Floats first, second;

  INLINE Anchors(const Grid& grid, const Floats* x) {
    Floats low = grid.most_multiple ? Floats{} : x[0], high = x[0];
    for (int i = 0; i < grid.group_size; i++) low = min(low, x[i]), high = max(high, x[i]);
    first = grid.has_offset ? low : Floats{};
    second = grid.has_offset ? high : -low > high ? low : high;
  }
};

// A scale and an offset; or a block's units, of which those of its groups are multiples.
struct Line {
  Floats scale, offset;
};

// The nearest scale or offset that a block can store.
INLINE Floats storable(const Grid& grid, Floats x, Floats unit) {
  if (!grid.most_multiple) return nearest_half(x);
  float least = grid.has_offset ? 0 : -grid.most_multiple - 1;
  return unit * nearest_integer(clamp(quotient(x, unit), least, grid.most_multiple));
}

// Each trial rounds the group, and fits a storable line to those levels by least squares. The sums
// are of residuals, in steps of the trial's own scale, which keeps them from cancelling.
template <bool kUneven, bool kHasOffset>
Line best_line(const Encode& args, const Floats* x, const float* importance, const Line& units) {
  const Grid& grid = args.grid;
  Anchors anchors(grid, x);
  float total = 0, zero = grid.zero;
  for (int i = 0; i < grid.group_size; i++) total += importance[i];
  Line best{};
  Floats least_error = splat(kInfinity);
  for (const Trial* trial = args.trials; trial < args.trials + args.n_trials; trial++) {
    Floats step = (anchors.second - anchors.first) / (trial->second - trial->first);
    Floats inverse = quotient(splat(1), step), start = trial->first - anchors.first * inverse;
    Floats q{}, r{}, qq{}, qr{}, rr{};
    for (int i = 0; i < grid.group_size; i++) {
      Floats place = fma(x[i], inverse, start), level = nearest_level<kUneven>(grid, place).level;
      Floats residual = place - level, centred = kHasOffset ? level : level - zero;
      Floats weighted_level = importance[i] * centred, weighted_residual = importance[i] * residual;
      if constexpr (kHasOffset) q += weighted_level, r += weighted_residual;
      qq = fma(weighted_level, centred, qq);
      qr = fma(weighted_level, residual, qr);
      rr = fma(weighted_residual, residual, rr);
    }
    Floats mean_q = q / total, mean_r = r / total;
    qq -= q * mean_q, qr -= q * mean_r, rr -= r * mean_r;
    Floats slope = qq > 1e-4f * total ? qr / qq : Floats{};
    Line line{storable(grid, step + step * slope, units.scale), Floats{}};
    Floats change = line.scale - step;
    Floats error = step * step * rr - 2 * step * change * qr + change * change * qq;
    if constexpr (kHasOffset) {
      Floats ideal = anchors.first + step * (mean_r - trial->first) - change * mean_q;
      line.offset = storable(grid, ideal, units.offset);
      error += total * (line.offset - ideal) * (line.offset - ideal);
    }
    error *= 1 + kTieBreak * (trial - args.trials);
    Ints is_better = error < least_error;
    least_error = is_better ? error : least_error;
    best = {is_better ? line.scale : best.scale, is_better ? line.offset : best.offset};
  }
  return best;
}

}  // namespace skainet::SKAINET_BUILD
