// The arrays that describe a step, and the check that no index in them leads outside a buffer.
#pragma once

#include <climits>
#include <set>
#include <tuple>
#include <vector>

#include "kernel_api.h"

namespace skainet {

enum class Domain { tokens, outputs };

// Throws std::invalid_argument, which Python sees as ValueError.
void require(bool holds, const char* what);

struct Step {
  Rows rows[2];  // by domain
  int capacity[2];
  int n_sequences;
  const int32_t* selected;
  const float* temperatures;
  const int32_t *state_slots, *n_replayed, *n_tentative;
  const int32_t* cancelled;

  // What the kernels added so far can take.
  struct PagePool {
    Matrix<const int32_t> tables;
    int n_pages, window;
    bool operator==(const PagePool& other) const {
      return tables.data == other.tables.data && n_pages == other.n_pages && window == other.window;
    }
  };
  std::vector<PagePool> pools;
  std::set<std::tuple<Domain, const int32_t*, int>> lookups;  // indices, and their table's rows
  std::set<std::pair<Domain, const int32_t*>> last_visible;
  int slot_limit = INT_MAX;

  void check() const;
};

}  // namespace skainet
