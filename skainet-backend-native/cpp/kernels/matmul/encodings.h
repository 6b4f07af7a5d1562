// The only code that knows how weights are stored. An encoding names its block and its panel, and
// unpacks one block of kLanes rows at once: every operation here works on all the rows, and on
// four bytes of each. A new encoding is a struct here, a line in `with_encoding` and its name.
#pragma once

#include "kernels/matmul/panels.h"

namespace skainet::SKAINET_BUILD {

// A block of each row, transposed. Offsets are in bytes, and constant once loops are unrolled.
struct Block {
  const Words* words;
  int start;

  INLINE Words word(int offset) const {
    int at = start + offset, shift = at % 4 * 8;
    return shift ? words[at / 4] >> shift | words[at / 4 + 1] << (32 - shift) : words[at / 4];
  }
  // A field that lies within one word, in the low bits and with other bytes above it.
  INLINE Words low(int offset) const {
    return words[(start + offset) / 4] >> ((start + offset) % 4 * 8);
  }
  INLINE Floats half(int offset) const { return low_halves(low(offset)); }
};

// Bits [shift, shift + count) of each byte.
INLINE Words bits(Words bytes, int shift, int count) {
  return bytes >> shift & ((1u << count) - 1) * 0x01010101;
}
INLINE Ints byte(Words bytes, int index) { return (Ints)(bytes >> 8 * index & 255); }
INLINE Ints signed_byte(Words bytes, int index) { return (Ints)(bytes << (24 - 8 * index)) >> 24; }

// --- Dense: a block is one word -----------------------------------------------------------------

struct F32 {
  static constexpr int kSize = 1, kBytes = 4;
  using Panel = FloatPanel;
  INLINE static void unpack(Block block, int index, Panel& panel) {
    panel.columns[index] = (Floats)block.word(0);
  }
};

struct F16 {
  static constexpr int kSize = 2, kBytes = 4;
  using Panel = FloatPanel;
  INLINE static void unpack(Block block, int index, Panel& panel) {
    panel.columns[2 * index] = block.half(0);
    panel.columns[2 * index + 1] = block.half(2);
  }
};

struct BF16 {
  static constexpr int kSize = 2, kBytes = 4;
#ifdef SKAINET_DOT_BFLOATS
  using Panel = BfloatPanel;
  INLINE static void unpack(Block block, int index, Panel& panel) {
    panel.columns[index] = block.word(0);
  }
#else
  using Panel = FloatPanel;
  INLINE static void unpack(Block block, int index, Panel& panel) {
    panel.columns[2 * index] = (Floats)(block.word(0) << 16);
    panel.columns[2 * index + 1] = (Floats)(block.word(0) & 0xffff0000);
  }
#endif
};

// --- Blocks of 32 -------------------------------------------------------------------------------

// 16 bytes whose low nibbles are codes 0 to 15 of group `index`, and whose high ones are 16 to 31.
// They are stored as complete(nibbles, word), for words 0 to 7 of the group.
template <class Panel, class Complete>
INLINE void unpack_nibbles(Block block, int offset, int index, Panel& panel, Complete complete) {
  UNROLL
  for (int i = 0; i < 4; i++) {
    Words both = block.word(offset + 4 * i);
    panel.codes.set(8 * index + i, complete(bits(both, 0, 4), i));
    panel.codes.set(8 * index + 4 + i, complete(bits(both, 4, 4), 4 + i));
  }
}

struct Unchanged {
  INLINE Words operator()(Words nibbles, int) const { return nibbles; }
};

// Bit i of `high` is the fifth bit of code i. The product moves four bits to four bytes.
struct WithFifthBits {
  Words high;
  INLINE Words operator()(Words nibbles, int word) const {
    return nibbles | ((high >> 4 * word & 15) * 0x02040810 & 0x10101010);
  }
};

struct FromTable {
  const int8_t* table;
  INLINE Words operator()(Words nibbles, int) const { return lookup(table, nibbles); }
};

// d: f16, 32 int8
struct Q8_0 {
  static constexpr int kSize = 32, kBytes = 34;
  using Panel = BlockPanel<kSignedCodes, 0>;
  INLINE static void unpack(Block block, int index, Panel& panel) {
    panel.scales[index] = block.half(0);
    UNROLL
    for (int i = 0; i < 8; i++) panel.codes.set(8 * index + i, block.word(2 + 4 * i));
  }
};

// d: f16, nibbles
struct Q4_0 {
  static constexpr int kSize = 32, kBytes = 18;
  using Panel = BlockPanel<15, 8>;
  INLINE static void unpack(Block block, int index, Panel& panel) {
    panel.scales[index] = block.half(0);
    unpack_nibbles(block, 2, index, panel, Unchanged{});
  }
};

// d: f16, m: f16, nibbles
struct Q4_1 {
  static constexpr int kSize = 32, kBytes = 20;
  using Panel = BlockPanel<15, 0, true>;
  INLINE static void unpack(Block block, int index, Panel& panel) {
    panel.scales[index] = block.half(0);
    panel.minimums[index] = block.half(2);
    unpack_nibbles(block, 4, index, panel, Unchanged{});
  }
};

// d: f16, 32 fifth bits, nibbles
struct Q5_0 {
  static constexpr int kSize = 32, kBytes = 22;
  using Panel = BlockPanel<31, 16>;
  INLINE static void unpack(Block block, int index, Panel& panel) {
    panel.scales[index] = block.half(0);
    unpack_nibbles(block, 6, index, panel, WithFifthBits{block.word(2)});
  }
};

// d: f16, m: f16, 32 fifth bits, nibbles
struct Q5_1 {
  static constexpr int kSize = 32, kBytes = 24;
  using Panel = BlockPanel<31, 0, true>;
  INLINE static void unpack(Block block, int index, Panel& panel) {
    panel.scales[index] = block.half(0);
    panel.minimums[index] = block.half(2);
    unpack_nibbles(block, 8, index, panel, WithFifthBits{block.word(4)});
  }
};

constexpr int8_t kIQ4Values[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                   1,    13,   25,  38,  53,  69,  89,  113};

// d: f16, nibbles that index kIQ4Values
struct IQ4_NL {
  static constexpr int kSize = 32, kBytes = 18;
  using Panel = BlockPanel<kSignedCodes, 0>;
  INLINE static void unpack(Block block, int index, Panel& panel) {
    panel.scales[index] = block.half(0);
    unpack_nibbles(block, 2, index, panel, FromTable{kIQ4Values});
  }
};

// e: a byte that stands for 2^(e - 127), nibbles that are E2M1 floats
struct MXFP4 {
  static constexpr int kSize = 32, kBytes = 17;
  using Panel = BlockPanel<31, 16>;
  static constexpr int8_t kDoubledPlus16[16] = {16, 17, 18, 19, 20, 22, 24, 28,
                                                16, 15, 14, 13, 12, 10, 8,  4};
  INLINE static void unpack(Block block, int index, Panel& panel) {
    Words e = block.low(0) & 255;
    panel.scales[index] = (Floats)(e < 2 ? (e + 1) << 21 : (e - 1) << 23);  // 2^(e - 128)
    unpack_nibbles(block, 1, index, panel, FromTable{kDoubledPlus16});
  }
};

// --- Blocks of 256 ------------------------------------------------------------------------------

// The codes of all blocks of 256: code(part, i) gives word i of the 32 codes from 32 * part on.
template <class Panel, class Code>
INLINE void unpack_parts(Panel& panel, Code code) {
  UNROLL
  for (int i = 0; i < 8; i++) {
    UNROLL
    for (int part = 0; part < 8; part++) panel.codes.set(8 * part + i, code(part, i));
  }
}

// In 64 bytes: four parts of two-bit codes in each 32.
INLINE Words two_bits(Block block, int offset, int part, int i) {
  return bits(block.word(offset + part / 4 * 32 + 4 * i), part % 4 * 2, 2);
}
// In 128 bytes: two parts of four-bit codes in each 32.
INLINE Words four_bits(Block block, int offset, int part, int i) {
  return bits(block.word(offset + part / 2 * 32 + 4 * i), part % 2 * 4, 4);
}

// The head of Q4_K and Q5_K. d: f16, dmin: f16, eight scales and eight minimums of six bits.
template <class Panel>
INLINE void unpack_head(Block block, Panel& panel) {
  panel.scale = block.half(0);
  panel.minimum_scale = block.half(2);
  Words a = block.word(4), b = block.word(8), c = block.word(12);
  Words scales[2] = {bits(a, 0, 6), bits(c, 0, 4) | bits(a, 6, 2) << 4};
  Words minimums[2] = {bits(b, 0, 6), bits(c, 4, 4) | bits(b, 6, 2) << 4};
  UNROLL
  for (int group = 0; group < 8; group += 2) {
    int word = group / 4, i = group % 4;
    panel.set_scales(group, byte(scales[word], i), byte(scales[word], i + 1));
    panel.set_minimums(group, byte(minimums[word], i), byte(minimums[word], i + 1));
  }
}

// 16 bytes of (minimum << 4 | scale), two-bit codes, d: f16, dmin: f16
struct Q2_K {
  static constexpr int kSize = 256, kBytes = 84;
  using Panel = GroupPanel<16, 3, 0, true>;
  INLINE static void unpack(Block block, int, Panel& panel) {
    panel.scale = block.half(80);
    panel.minimum_scale = block.half(82);
    UNROLL
    for (int group = 0; group < 16; group += 2) {
      Ints first = byte(block.low(group), 0), second = byte(block.low(group), 1);
      panel.set_scales(group, first & 15, second & 15);
      panel.set_minimums(group, first >> 4, second >> 4);
    }
    unpack_parts(panel, [&](int part, int i) { return two_bits(block, 16, part, i); });
  }
};

// 32 bytes of third bits, two-bit codes, the scales' low nibbles and high two bits, d: f16
struct Q3_K {
  static constexpr int kSize = 256, kBytes = 110;
  using Panel = GroupPanel<16, 7, 4>;
  INLINE static void unpack(Block block, int, Panel& panel) {
    panel.scale = block.half(108);
    UNROLL
    for (int group = 0; group < 16; group += 2) {
      int word = group / 4, i = group % 4;
      Words scales = bits(block.word(96 + word % 2 * 4), word / 2 * 4, 4) |
                     bits(block.word(104), 2 * word, 2) << 4;
      panel.set_scales(group, byte(scales, i) - 32, byte(scales, i + 1) - 32);
    }
    unpack_parts(panel, [&](int part, int i) {
      return two_bits(block, 32, part, i) | bits(block.word(4 * i), part, 1) << 2;
    });
  }
};

// the head, four-bit codes
struct Q4_K {
  static constexpr int kSize = 256, kBytes = 144;
  using Panel = GroupPanel<32, 15, 0, true>;
  INLINE static void unpack(Block block, int, Panel& panel) {
    unpack_head(block, panel);
    unpack_parts(panel, [&](int part, int i) { return four_bits(block, 16, part, i); });
  }
};

// the head, 32 bytes of fifth bits, four-bit codes
struct Q5_K {
  static constexpr int kSize = 256, kBytes = 176;
  using Panel = GroupPanel<32, 31, 0, true>;
  INLINE static void unpack(Block block, int, Panel& panel) {
    unpack_head(block, panel);
    unpack_parts(panel, [&](int part, int i) {
      return four_bits(block, 48, part, i) | bits(block.word(16 + 4 * i), part, 1) << 4;
    });
  }
};

// 128 bytes of low nibbles (four parts in each 64), the high two bits, 16 int8 scales, d: f16
struct Q6_K {
  static constexpr int kSize = 256, kBytes = 210;
  using Panel = GroupPanel<16, 63, 32>;
  INLINE static void unpack(Block block, int, Panel& panel) {
    panel.scale = block.half(208);
    UNROLL
    for (int group = 0; group < 16; group += 2) {
      Words scales = block.word(192 + group / 4 * 4);
      panel.set_scales(group, signed_byte(scales, group % 4), signed_byte(scales, group % 4 + 1));
    }
    unpack_parts(panel, [&](int part, int i) {
      Words low = bits(block.word(part / 4 * 64 + part % 2 * 32 + 4 * i), part / 2 % 2 * 4, 4);
      return low | two_bits(block, 128, part, i) << 4;
    });
  }
};

// d: f16, the scales' high two bits and low nibbles, eight groups as in IQ4_NL
struct IQ4_XS {
  static constexpr int kSize = 256, kBytes = 136;
  using Panel = GroupPanel<32, kSignedCodes, 0>;
  INLINE static void unpack(Block block, int, Panel& panel) {
    panel.scale = block.half(0);
    auto scale = [&](int group) {
      return (Ints)((block.word(4) >> 4 * group & 15) | (block.low(2) >> 2 * group & 3) << 4) - 32;
    };
    UNROLL
    for (int group = 0; group < 8; group++) {
      if (group % 2 == 0) panel.set_scales(group, scale(group), scale(group + 1));
      unpack_nibbles(block, 8 + 16 * group, group, panel, FromTable{kIQ4Values});
    }
  }
};

// body.operator()<E>() for the struct of an encoding.
template <class Body>
INLINE void with_encoding(Encoding encoding, const Body& body) {
  switch (encoding) {
      // clang-format off
    case Encoding::F32: return body.template operator()<F32>();
    case Encoding::F16: return body.template operator()<F16>();
    case Encoding::BF16: return body.template operator()<BF16>();
    case Encoding::Q8_0: return body.template operator()<Q8_0>();
    case Encoding::Q4_0: return body.template operator()<Q4_0>();
    case Encoding::Q4_1: return body.template operator()<Q4_1>();
    case Encoding::Q5_0: return body.template operator()<Q5_0>();
    case Encoding::Q5_1: return body.template operator()<Q5_1>();
    case Encoding::Q2_K: return body.template operator()<Q2_K>();
    case Encoding::Q3_K: return body.template operator()<Q3_K>();
    case Encoding::Q4_K: return body.template operator()<Q4_K>();
    case Encoding::Q5_K: return body.template operator()<Q5_K>();
    case Encoding::Q6_K: return body.template operator()<Q6_K>();
    case Encoding::IQ4_NL: return body.template operator()<IQ4_NL>();
    case Encoding::IQ4_XS: return body.template operator()<IQ4_XS>();
    case Encoding::MXFP4: return body.template operator()<MXFP4>();
      // clang-format on
  }
}

}  // namespace skainet::SKAINET_BUILD
