// Kernels that pass over each row once or twice: norms, RoPE, arithmetic and copies.

#include "kernels/functions.h"

namespace skainet::SKAINET_BUILD {
namespace {

float mean_of(const float* x, int size) {
  Floats sum{};
  for_vectors(size, [&](int i, int count) { sum += load(x + i, count); });
  return reduce_sum(sum) / static_cast<float>(size);
}

INLINE Floats swap_neighbours(Floats x) {
  using Pairs = uint64_t __attribute__((vector_size(sizeof x)));
  return (Floats)((Pairs)x << 32 | (Pairs)x >> 32);
}

}  // namespace

void norm(const Norm& args, const Context& context) {
  int size = args.size;
  In runs{args.x.data, size};
  Out out{args.out.data, size};
  parallel_rows(context, context.rows.count * (args.x.width / size), size, [&](int run) {
    const float* x = runs[run];
    float mean = args.center ? mean_of(x, size) : 0.0f;
    float factor = inverse_deviation(x, size, mean, args.eps);
    for_vectors(size, [&](int i, int count) {
      Floats y = (load(x + i, count) - mean) * factor;
      if (args.weight) y *= load(args.weight + i, count);
      if (args.bias) y += load(args.bias + i, count);
      store(out[run] + i, y, count);
    });
  });
}

// `count` values from `start` on, of the row that repeats each of x `run` times.
INLINE Floats load_repeated(const float* x, int run, int start, int count) {
  if (run == 1) return load(x + start, count);
  if (start % run + count <= run) return splat(x[start / run]);
  Floats values{};
  for (int i = 0; i < count; i++) values[i] = x[(start + i) / run];
  return values;
}

void elementwise(const Elementwise& args, const Context& context) {
  int run = args.x.width / max(args.times.width, 1);
  parallel_vectors(context, args.x.width, 1, [&](int row, int i, int count) ALWAYS_INLINE {
    Floats y = load(args.x[row] + i, count);
    if (args.low) y = max(splat(*args.low), y);
    if (args.high) y = min(splat(*args.high), y);
    y *= args.factor;
    if (args.weight) y *= load(args.weight + i, count);
    if (args.bias) y += load(args.bias + i, count);
    y = apply(args.function, y);
    if (args.times.data) y *= load_repeated(args.times[row], run, i, count);
    if (args.plus.data) y += load(args.plus[row] + i, count);
    store(args.out[row] + i, y, count);
  });
}

void clamped_swiglu(const ClampedSwiglu& args, const Context& context) {
  parallel_vectors(context, args.out.width, 1, [&](int row, int i, int count) ALWAYS_INLINE {
    Floats gate = load(args.gate[row] + i, count), up = load(args.up[row] + i, count);
    store(args.out[row] + i, apply(args.swiglu, gate, up), count);
  });
}

void gather(const Gather& args, const Context& context) {
  parallel_rows(context, context.rows.count, args.out.width, [&](int row) {
    const float* x = args.x[args.rows ? args.rows[row] : row] + args.start;
    for (int i = 0; i * args.size < args.out.width; i++) {
      __builtin_memcpy(args.out[row] + i * args.size, x + i * args.period, 4 * args.size);
    }
  });
}

void pool_rows(const PoolRows& args, const Context& context) {
  int n_methods = args.out.width / args.x.width;
  parallel_rows(context, context.rows.count * n_methods, 16 * args.x.width, [&](int run) {
    int row = run / n_methods;
    auto method = static_cast<PoolingMethod>(args.methods[run % n_methods]);
    int last = context.rows.positions[row], origin = args.rows[row] - last;
    int first = min(max(args.first[row], max(-origin, 0)), last);
    if (method == PoolingMethod::cls) last = first;
    if (method == PoolingMethod::last) first = last;
    float* out = args.out[row] + run % n_methods * args.x.width;
    float total = 0;
    for (int position = first; position <= last; position++) {
      const float* x = args.x[origin + position];
      float weight = method == PoolingMethod::weighted_mean ? static_cast<float>(position + 1) : 1;
      total += weight;
      for_vectors(args.x.width, [&](int i, int count) {
        Floats y = load(x + i, count) * weight;
        if (position > first) {
          Floats so_far = load(out + i, count);
          y = method == PoolingMethod::max ? max(so_far, y) : so_far + y;
        }
        store(out + i, y, count);
      });
    }
    if (method == PoolingMethod::max) return;
    float divisor = method == PoolingMethod::mean_sqrt_len ? __builtin_sqrtf(total) : total;
    for_vectors(args.x.width,
                [&](int i, int count) { store(out + i, load(out + i, count) / divisor, count); });
  });
}

void where(const Where& args, const Context& context) {
  parallel_rows(context, context.rows.count, args.out.width, [&](int row) {
    In source = args.condition[row] ? args.given : args.otherwise;
    __builtin_memcpy(args.out[row], source[row], 4 * args.out.width);
  });
}

void rope_angles(const RopeAngles& args, const Context& context) {
  int rotary_dim = args.out.width / 2, n_pairs = rotary_dim / 2;
  parallel_rows(context, context.rows.count, 16 * rotary_dim, [&](int row) {
    float *cosines = args.out[row], *sines = cosines + rotary_dim;
    for (int i = 0; i < n_pairs; i++) {
      float angle = static_cast<float>(args.positions[args.axes[i]][row]) * args.frequencies[i];
      int first = 2 * i - i % args.stride, second = first + args.stride;
      cosines[first] = cosines[second] = __builtin_cosf(angle) * args.scale;
      sines[second] = __builtin_sinf(angle) * args.scale;
      sines[first] = -sines[second];
    }
  });
}

void rope(const Rope& args, const Context& context) {
  int rotary_dim = args.angles.width / 2, stride = args.stride;
  int n_heads = args.x.width / args.head_dim;
  parallel_parts(context, context.rows.count, n_heads, args.head_dim,
                 [&](int row, int begin, int end) {
                   const float *cosines = args.angles[row], *sines = cosines + rotary_dim;
                   for (int head = begin; head < end; head++) {
                     const float* x = args.x[row] + head * args.head_dim;
                     float* out = args.out[row] + head * args.head_dim;
                     auto rotate = [&](int i, int count, Floats partners) {
                       Floats kept = load(x + i, count) * load(cosines + i, count);
                       store(out + i, fma(partners, load(sines + i, count), kept), count);
                     };
                     if (stride == 1) {
                       for_vectors(rotary_dim, [&](int i, int count) {
                         rotate(i, count, swap_neighbours(load(x + i, count)));
                       });
                     } else {
                       for (int start = 0; start < rotary_dim; start += 2 * stride) {
                         for_vectors(stride, [&](int i, int count) {
                           int first = start + i, second = first + stride;
                           rotate(first, count, load(x + second, count));
                           rotate(second, count, load(x + first, count));
                         });
                       }
                     }
                     for (int i = rotary_dim; i < args.head_dim; i++) out[i] = x[i];
                   }
                 });
}

}  // namespace skainet::SKAINET_BUILD
