// Elementary functions of vectors, each within a few units of the last place of a float near 1.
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

// exp(x) for x up to 0, in fewer steps: 0 below -88, and NaN for NaN.
INLINE Floats decay(Floats x) {
  constexpr float kLog2E = 1.44269504f, kBiased = kRounder + 127;
  Floats clamped = max(splat(-88.0f), x);
  Floats rounded = fma(clamped, splat(kLog2E), splat(kBiased));
  Floats r = fma(clamped, splat(kLog2E), kBiased - rounded);
  Floats series = splat(1.32647272e-03f);  // the best fit to 2^r on [-0.5, 0.5]
  constexpr float kTerms[] = {9.67151281e-03f, 5.55073374e-02f, 2.40222421e-01f, 6.93146978e-01f,
                              1.0f};
  UNROLLED_FOR (float term : kTerms) series = fma(series, r, splat(term));
  return series * (Floats)((Words)rounded << 23);
}

INLINE Floats tanh(Floats x) { return 1.0f - 2.0f / (exp(x + x) + 1.0f); }

// x times the normal distribution function, whose tail is formula 7.1.28 of Abramowitz and Stegun
// at |x| / sqrt(2). That is within 3e-7, and takes no exponential.
INLINE Floats gelu(Floats x) {
  Floats z = abs(x), series = splat(5.38297500e-6f);
  constexpr float kTerms[] = {4.88906356e-5f, 3.80035750e-5f, 3.27762632e-3f,
                              2.11410061e-2f, 4.98673470e-2f, 1.0f};
  UNROLLED_FOR (float term : kTerms) series = fma(series, z, splat(term));
  UNROLLED_FOR (int i = 0; i < 4; i++) series *= series;
  return fma(z / series, splat(-0.5f), max(Floats{}, x));
}

// Models apply this to a few values a token, so the C library is quick enough.
inline Floats softplus(Floats x) {
  Floats rest = exp(-abs(x));
  for (int i = 0; i < kLanes; i++) rest[i] = __builtin_log1pf(rest[i]);
  return max(Floats{}, x) + rest;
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
      return gelu(x);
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

// body.operator()<function>(), so that a loop in it has no choice to make.
template <Function kFirst = Function::identity, class Body>
INLINE void with_function(Function function, const Body& body) {
  if constexpr (kFirst != Function::relu2) {
    constexpr auto kNext = static_cast<Function>(static_cast<int>(kFirst) + 1);
    if (function != kFirst) return with_function<kNext>(function, body);
  }
  body.template operator()<kFirst>();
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
