// The integer dot products of the three NEON builds: by `smull`, by `sdot`, and by `smmla`.
// It is part of neon.h.
#pragma once

namespace skainet::SKAINET_BUILD {

constexpr bool kSignedDot = true;

// kCount vectors, which are one or two. Two are wanted at once, so that they take one load if they
// are neighbours in memory.
template <int kCount>
struct Loaded {
  int8x16_t of[kCount];

  Loaded() = default;
  INLINE Loaded(Words first, Words second) : of{(int8x16_t)first, (int8x16_t)second} { hold(); }
  INLINE explicit Loaded(const int8_t* p) {
    UNROLLED_FOR (int i = 0; i < kCount; i++) of[i] = vld1q_s8(p + 16 * i);
    hold();
  }

 private:
  INLINE void hold() {
    if constexpr (kCount == 2) asm("" : "+w"(of[0]), "+w"(of[1]));
  }
};

// The activations of a tile: kWords words of each row.
template <int kWords, int kRows>
struct TileInputs {
  Loaded<kWords / 4> rows[kRows];

  template <class Inputs>
  INLINE explicit TileInputs(const Inputs& inputs) {
    UNROLLED_FOR (int t = 0; t < kRows; t++) rows[t] = Loaded<kWords / 4>(inputs(t));
  }
  INLINE int8x16_t with_word(int t, int i) const { return rows[t].of[i / 4]; }
};

#ifdef __ARM_FEATURE_DOTPROD

template <int kMaxCode>
struct LaneDot : WideDot {
  INLINE static Ints add(Ints partial, Words codes, Words x) {
    return vdotq_s32(partial, (int8x16_t)codes, (int8x16_t)x);
  }

  INLINE static Ints add_32(Ints partial, Words low, Words high, const Loaded<2>& x) {
    // Assembly because GCC 12 copies the accumulator around the intrinsic.
    asm volatile("sdot %0.4s, %1.16b, %2.16b\n sdot %0.4s, %3.16b, %4.16b"
                 : "+&w"(partial)
                 : "w"(low), "w"(x.of[0]), "w"(high), "w"(x.of[1]));
    return partial;
  }

  template <int kWords, int kRows, int kVectors, class Code, class Inputs>
  INLINE static void add_tile(Ints (&partial)[kRows][kVectors], const Code& code,
                              const Inputs& inputs) {
    TileInputs<kWords, kRows> x(inputs);
    auto add_two = [&]<int kLane>(int i) ALWAYS_INLINE {
      UNROLLED_FOR (int v = 0; v < kVectors; v++) {
        Loaded<2> codes(code(v, i), code(v, i + 1));
        UNROLLED_FOR (int t = 0; t < kRows; t++) {
          Ints sum = vdotq_laneq_s32(partial[t][v], codes.of[0], x.with_word(t, i), kLane);
          partial[t][v] = vdotq_laneq_s32(sum, codes.of[1], x.with_word(t, i), kLane + 1);
        }
      }
    };
    UNROLLED_FOR (int i = 0; i < kWords; i += 4) {
      add_two.template operator()<0>(i);
      add_two.template operator()<2>(i + 2);
    }
  }
};

#else

// Products are summed as int16 for as long as they fit, and then widened.
template <int kMaxCode>
struct LaneDot : WideDot {
  static constexpr int kMostProducts = kMaxCode == kSignedCodes ? 2 : kMaxCode < 32 ? 8 : 4;
  static_assert(kMostProducts * (kMaxCode == kSignedCodes ? 128 : kMaxCode) * 127 <= INT16_MAX);

  // A sum for each byte of a vector.
  struct Shorts {
    int16x8_t low, high;

    INLINE void add(Words codes, Words x, bool is_first) {
      int8x16_t a = (int8x16_t)codes, b = (int8x16_t)x;
      low = is_first ? vmull_s8(vget_low_s8(a), vget_low_s8(b))
                     : vmlal_s8(low, vget_low_s8(a), vget_low_s8(b));
      high = is_first ? vmull_high_s8(a, b) : vmlal_high_s8(high, a, b);
    }
    INLINE Ints by_lane() const { return vpaddq_s32(vpaddlq_s16(low), vpaddlq_s16(high)); }
  };

  INLINE static Ints add(Ints partial, Words codes, Words x) {
    Shorts sums{};
    sums.add(codes, x, true);
    return partial + sums.by_lane();
  }

  INLINE static Ints add_32(Ints partial, Words low, Words high, const Loaded<2>& x) {
    Shorts sums{};
    sums.add(low, (Words)x.of[0], true);
    sums.add(high, (Words)x.of[1], false);
    return vpadalq_s16(vpadalq_s16(partial, sums.low), sums.high);
  }

  template <int kWords, int kRows, int kVectors, class Code, class Inputs>
  INLINE static void add_tile(Ints (&partial)[kRows][kVectors], const Code& code,
                              const Inputs& inputs) {
    TileInputs<kWords, kRows> x(inputs);
    Shorts sums[kRows][kVectors] = {};
    UNROLLED_FOR (int i = 0; i < kWords; i++)
      FOR_TILE (t, v) {
        Words sixteen = (Words)x.with_word(t, i);
        sums[t][v].add(code(v, i), Words{} + sixteen[i % 4], i % kMostProducts == 0);
        if ((i + 1) % kMostProducts == 0 || i + 1 == kWords) partial[t][v] += sums[t][v].by_lane();
      }
  }
};

#endif

#ifdef __ARM_FEATURE_MATMUL_INT8

// `smmla` multiplies eight codes of two weight rows by eight activations of two rows. So of each
// two vectors in a panel, the first has both words of rows 0 and 1, and the second of rows 2 and 3.
template <int kMaxCode>
struct Dot : LaneDot<kMaxCode> {
  static constexpr int kWordsTogether = 2;

  INLINE static void interleave(Words* two) {
    Words first = vzip1q_u32(two[0], two[1]), second = vzip2q_u32(two[0], two[1]);
    two[0] = first, two[1] = second;
  }

  template <int kWords, int kRows, int kVectors, class Code, class Inputs>
  INLINE static void add_panel_tile(Ints (&partial)[kRows][kVectors], const Code& code,
                                    const Inputs& inputs) {
    constexpr int kPairs = (kRows + 1) / 2;
    TileInputs<kWords, kRows> x(inputs);
    Ints squares[kPairs][kVectors][2] = {};
    UNROLLED_FOR (int i = 0; i < kWords; i += 2) {
      Words eights[kPairs];
      UNROLLED_FOR (int t = 0; t < kRows; t += 2) {
        Words next = (Words)x.with_word(t + 1 < kRows ? t + 1 : t, i);
        eights[t / 2] = halves_of((Words)x.with_word(t, i), next, i / 2 % 2);
      }
      UNROLLED_FOR (int v = 0; v < kVectors; v++) {
        Loaded<2> codes(code(v, i), code(v, i + 1));
        UNROLLED_FOR (int pair = 0; pair < kPairs; pair++) {
          Ints* two = squares[pair][v];
          two[0] = vmmlaq_s32(two[0], (int8x16_t)eights[pair], codes.of[0]);
          two[1] = vmmlaq_s32(two[1], (int8x16_t)eights[pair], codes.of[1]);
        }
      }
    }
    FOR_TILE (t, v) {
      const Ints* two = squares[t / 2][v];
      partial[t][v] += (Ints)halves_of((Words)two[0], (Words)two[1], t % 2);
    }
  }

 private:
  // The first or second 64 bits of `a`, and then of `b`.
  INLINE static Words halves_of(Words a, Words b, int which) {
    return (Words)(which ? vzip2q_u64((uint64x2_t)a, (uint64x2_t)b)
                         : vzip1q_u64((uint64x2_t)a, (uint64x2_t)b));
  }
};

#else

template <int kMaxCode>
struct Dot : LaneDot<kMaxCode> {};

#endif

}  // namespace skainet::SKAINET_BUILD
