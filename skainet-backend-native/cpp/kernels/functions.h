// Elementary functions of vectors, each within a few units of float's last place.
#pragma once

#include "kernels/common.h"

namespace skainet::SKAINET_BUILD {

// Adding this to a float under 2^22 rounds it to even and leaves the integer in the low bits.
constexpr float kRounder = 0x1.8p23f;

// For numbers under 2^22. A tie goes to the even one.
INLINE Ints nearest_ints(Floats x) {
  return (Ints)((Words)(x + kRounder) - (Words)splat(kRounder));
}

// 0 below -87, e^88 above 88, and NaN for NaN.
INLINE Floats exp(Floats x) {
  Floats clamped = min(splat(88.0f), x);
  Floats rounded = fma(clamped, splat(1.44269504f), splat(kRounder));
  Floats n = rounded - kRounder;
  // r = x - n ln 2, with ln 2 in two parts. As |r| < 0.35, Taylor's series to r^6 suffices.
  Floats r = fma(n, splat(2.12194440e-4f), fma(n, splat(-0.693359375f), clamped));
  Floats series = splat(1.0f / 720);
  constexpr float kTerms[] = {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f};
  UNROLLED_FOR (float term : kTerms) series = fma(series, r, splat(term));
  Floats power = (Floats)(((Words)rounded + 127) << 23);
  return x < -87.0f ? Floats{} : series * power;
}

INLINE Floats tanh(Floats x) { return 1.0f - 2.0f / (exp(x + x) + 1.0f); }

// The normal distribution function, by formula 7.1.26 of Abramowitz and Stegun.
INLINE Floats normal_cdf(Floats x) {
  Floats z = abs(x) * 0.70710678f;
  Floats t = 1.0f / fma(z, splat(0.3275911f), splat(1.0f));
  Floats series = splat(1.061405429f);
  constexpr float kTerms[] = {-1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f};
  UNROLLED_FOR (float term : kTerms) series = fma(series, t, splat(term));
  Floats tail = 0.5f * series * t * exp(-z * z);
  return x < 0.0f ? tail : 1.0f - tail;
}

// Models apply this to a few values a token, so the C library is quick enough.
inline Floats softplus(Floats x) {
  Floats decay = exp(-abs(x));
  for (int i = 0; i < kLanes; i++) decay[i] = __builtin_log1pf(decay[i]);
  return max(Floats{}, x) + decay;
}

INLINE Floats apply(Function function, Floats x) {
  switch (function) {
    case Function::identity:
      break;
    case Function::silu:
      return x / (1.0f + exp(-x));
    case Function::gelu_tanh:  // (1 + tanh(u)) / 2 is sigmoid(2u)
      return x / (1.0f + exp(x * fma(x * x, splat(-0.0713548163f), splat(-1.5957691216f))));
    case Function::gelu_erf:
      return x * normal_cdf(x);
    case Function::sigmoid:
      return 1.0f / (1.0f + exp(-x));
    case Function::tanh:
      return tanh(x);
    case Function::softplus:
      return softplus(x);
    case Function::relu2:
      return max(Floats{}, x) * max(Floats{}, x);
  }
  return x;
}

INLINE Floats apply(Swiglu swiglu, Floats gate, Floats up) {
  gate = min(splat(swiglu.limit), gate);
  up = max(splat(-swiglu.limit), min(splat(swiglu.limit), up));
  return gate / (1.0f + exp(gate * -swiglu.gain)) * (up + 1.0f);
}

// 1 / sqrt(mean((x - mean)^2) + eps)
INLINE float inverse_deviation(const float* x, int size, float mean, float eps) {
  Floats squares{};
  for_vectors(size, [&](int i, int count) {
    Floats centered = lane_numbers() < count ? load(x + i, count) - mean : Floats{};
    squares = fma(centered, centered, squares);
  });
  return 1.0f / __builtin_sqrtf(reduce_sum(squares) / static_cast<float>(size) + eps);
}

}  // namespace skainet::SKAINET_BUILD
