#include "host/step.h"

#include <algorithm>
#include <stdexcept>
#include <string>

namespace skainet {
namespace {

bool is_below(int index, int limit) { return index >= 0 && index < limit; }

void check_pages(const Step::PagePool& pool, int sequence, int first, int last) {
  require(last / kPageTokens < pool.tables.width, "a position is beyond the context");
  int begin = pool.window ? std::max(0, first + 1 - pool.window) : 0;
  for (int page = begin / kPageTokens; page <= last / kPageTokens; page++) {
    require(is_below(pool.tables[sequence][page], pool.n_pages), "a page is outside its pool");
  }
}

void check_state(const Step& step, int sequence, int first, int last) {
  int n_replayed = step.n_replayed[sequence], n_run = n_replayed + last + 1 - first;
  require(is_below(step.state_slots[sequence], step.slot_limit), "a slot is outside its pool");
  require(is_below(n_replayed, std::min(first, kMaxRollback) + 1), "too many rows are replayed");
  require(is_below(step.n_tentative[sequence], std::min(n_run, kMaxRollback) + 1),
          "too many rows are tentative");
}

void check_rows(const Step& step, const Rows& rows, bool has_states) {
  for (int row = 0, first = 0; row < rows.count; row++) {
    int sequence = rows.sequences[row], position = rows.positions[row];
    require(is_below(position, INT_MAX), "a position is beyond the context");
    require(is_below(sequence, step.n_sequences), "a sequence is beyond the step's limit");
    require(position - rows.positions[first] == row - first, "a sequence's positions have a gap");
    if (row + 1 < rows.count && rows.sequences[row + 1] == sequence) continue;
    for (const auto& pool : step.pools)
      check_pages(pool, sequence, rows.positions[first], position);
    if (has_states) check_state(step, sequence, rows.positions[first], position);
    first = row + 1;
  }
}

// A row sees at least itself, no less than the row before it, and nothing beyond this step.
void check_visibility(const Step& step, Domain domain, const int32_t* last) {
  const Rows &rows = step.rows[static_cast<int>(domain)], &tokens = step.rows[0];
  for (int row = 0; row < rows.count; row++) {
    int sequence = rows.sequences[row], position = rows.positions[row];
    int own = domain == Domain::outputs ? step.selected[row] : row;
    bool continues = row + 1 < rows.count && rows.sequences[row + 1] == sequence;
    require(position <= last[row] && last[row] - position < tokens.count - own &&
                (!continues || last[row] <= last[row + 1]),
            "a last visible position is out of order");
    int seen = own + (last[row] - position);
    require(tokens.sequences[seen] == sequence && tokens.positions[seen] == last[row],
            "a last visible position is out of order");
  }
}

}  // namespace

void require(bool holds, const char* what) {
  if (!holds) throw std::invalid_argument(std::string("native kernels: ") + what);
}

void Step::check() const {
  for (int domain = 0; domain < 2; domain++) {
    require(is_below(rows[domain].count, capacity[domain] + 1), "the step has too many rows");
    check_rows(*this, rows[domain], domain == 0 && slot_limit < INT_MAX);
  }
  for (auto [domain, indices, limit] : lookups) {
    for (int row = 0; row < rows[static_cast<int>(domain)].count; row++) {
      require(is_below(indices[row], limit), "a token or a position is outside its table");
    }
  }
  for (int row = 0; row < rows[1].count; row++) {
    require(is_below(selected[row], rows[0].count), "a wanted row is not in the step");
  }
  for (auto [domain, last] : last_visible) check_visibility(*this, domain, last);
}

}  // namespace skainet
