// Kernels that choose: the candidates for sampling, and the experts of a mixture.

#include "kernels/functions.h"

namespace skainet::SKAINET_BUILD {
namespace {

// The `count` largest of the values that it is shown, in falling order; the earlier wins a tie.
// Few values beat the smallest one kept, so nearly all the work is one comparison per vector.
class Largest {
 public:
  Largest(const float* x, int count, int32_t* ids, float* top)
      : x_(x), count_(count), ids_(ids), top_(top) {}

  // Shows it x[begin, end), of which those at or below `floor` are known not to be needed.
  void scan(int begin, int end, float floor = -kInfinity) {
    for (; begin < end && n_kept_ < count_; begin++) insert(begin, n_kept_++);
    for_vectors(end - begin, [&](int i, int n) {
      float least = max(top_[count_ - 1], floor);
      if (n == kLanes && !any_greater(load(x_ + begin + i), splat(least))) return;
      for (int id = begin + i; id < begin + i + n; id++) {
        if (x_[id] > max(top_[count_ - 1], floor)) insert(id, count_ - 1);
      }
    });
  }

 private:
  void insert(int id, int place) {
    for (; place > 0 && x_[id] > top_[place - 1]; place--) {
      top_[place] = top_[place - 1], ids_[place] = ids_[place - 1];
    }
    top_[place] = x_[id], ids_[place] = id;
  }

  const float* x_;
  int count_, n_kept_ = 0;
  int32_t* ids_;
  float* top_;
};

// The sum of exp((x - largest) * factor), each times its weight if there are weights.
float sum_of_exponentials(const float* x, int size, float largest, float factor,
                          const float* weights = nullptr) {
  Floats sum{};
  for_vectors(size, [&](int i, int count) {
    Floats terms = exp((load(x + i, count) - largest) * factor);
    if (weights) terms *= load(weights + i, count);
    sum += lane_numbers() < count ? terms : Floats{};
  });
  return reduce_sum(sum);
}

// The given shares of a row's chosen experts.
void take_shares(const Route& args, int row) {
  float *shares = args.shares[row], total = 1e-20f;
  for (int i = 0; i < args.ids.width; i++) total += shares[i] = args.given[row][args.ids[row][i]];
  for (int i = 0; args.normalize && i < args.ids.width; i++) shares[i] /= total;
}

// One row of `Candidates`. Threads sum up runs of its logits, so that little is left to do alone.
class CandidateRow {
 public:
  CandidateRow(const Candidates& args, int row)
      : args_(args), row_(row), n_runs_(args.scratch.width / 3), maxima_(args.scratch[row]) {
    float temperature = args.temperatures ? args.temperatures[row] : 0.0f;
    factors_[1] = temperature == 0.0f ? 1.0f : 1.0f / temperature;
  }

  void summarize(int run) const {
    const float* x = args_.logits[row_] + run * kLogitsPerRun;
    int size = end_of(run) - run * kLogitsPerRun;
    Floats largest = splat(-__FLT_MAX__);  // finite, so that a run of -inf sums to zero
    for_vectors(size, [&](int i, int count) {
      largest = max(lane_numbers() < count ? load(x + i, count) : largest, largest);
    });
    float top = maxima_[run] = reduce_max(largest);
    sums(0)[run] = sum_of_exponentials(x, size, top, 1.0f);
    sums(1)[run] =
        factors_[1] == 1.0f ? sums(0)[run] : sum_of_exponentials(x, size, top, factors_[1]);
  }

  void finish() const {
    int count = args_.ids.width;
    int32_t* ids = args_.ids[row_];
    float *top = args_.top[row_], floor = -kInfinity;
    if (n_runs_ > count) {  // `count` runs have a logit that is as large as this
      Largest(maxima_, count, ids, top).scan(0, n_runs_);
      floor = __builtin_nextafterf(top[count - 1], -kInfinity);
    }
    Largest largest(args_.logits[row_], count, ids, top);
    for (int run = 0; run < n_runs_; run++) {
      if (maxima_[run] > floor) largest.scan(run * kLogitsPerRun, end_of(run), floor);
    }
    for (int i = 0; i < 2; i++) {
      float total = sum_of_exponentials(maxima_, n_runs_, top[0], factors_[i], sums(i));
      args_.totals[row_][i] = top[0] * factors_[i] + __builtin_logf(total);
    }
  }

 private:
  int end_of(int run) const { return min(args_.logits.width, (run + 1) * kLogitsPerRun); }
  float* sums(int i) const { return maxima_ + (1 + i) * n_runs_; }

  const Candidates& args_;
  int row_, n_runs_;
  float* maxima_;
  float factors_[2] = {1.0f};  // of the two totals
};

}  // namespace

void candidates(const Candidates& args, const Context& context) {
  int n_rows = context.rows.count, n_runs = args.scratch.width / 3;
  parallel_parts(context, n_rows, n_runs, kLogitsPerRun, [&](int row, int begin, int end) {
    for (int run = begin; run < end; run++) CandidateRow(args, row).summarize(run);
  });
  parallel_rows(context, n_rows, args.logits.width,
                [&](int row) { CandidateRow(args, row).finish(); });
}

void route(const Route& args, const Context& context) {
  int size = args.scores.width, count = args.ids.width;
  parallel_rows(context, context.rows.count, 8 * size, [&](int row) {
    float* shares = args.shares[row];
    Largest(args.scores[row], count, args.ids[row], shares).scan(0, size);
    if (args.given.data) return take_shares(args, row);
    float largest = shares[0];
    float total = args.normalize ? sum_of_exponentials(shares, count, largest, 1.0f)
                                 : sum_of_exponentials(args.scores[row], size, largest, 1.0f);
    for_vectors(count, [&](int i, int n) {
      store(shares + i, exp(load(shares + i, n) - largest) / total, n);
    });
  });
}

// A counting sort, after which each expert's matrix is read once for all the rows that chose it.
void group_by_expert(const GroupByExpert& args, const Context& context) {
  const Grouping& grouping = args.grouping;
  const int32_t* ids = args.ids.data;
  int n_pairs = context.rows.count * grouping.n_chosen, n_batches = 0;
  for (int expert = 0; expert < args.n_experts; expert++) args.cursors[expert] = 0;
  for (int pair = 0; pair < n_pairs; pair++) args.cursors[ids[pair]]++;
  for (int expert = 0, place = 0; expert < args.n_experts; expert++) {
    int count = args.cursors[expert];
    args.cursors[expert] = place;
    for (int done = 0; done < count; done += kBlockRows) {
      grouping.batches[n_batches++] = {place + done, min(kBlockRows, count - done), expert};
    }
    place += count;
  }
  *grouping.n_batches = n_batches;
  for (int pair = 0; pair < n_pairs; pair++) grouping.pairs[args.cursors[ids[pair]]++] = pair;
}

void expert_sum(const ExpertSum& args, const Context& context) {
  int width = args.out.width;
  parallel_vectors(context, width, args.ids.width, [&](int row, int i, int count) {
    Floats sum{};
    for (int choice = 0; choice < args.ids.width; choice++) {
      float share = args.shares[row][choice];
      if (args.scales) share *= args.scales[args.ids[row][choice]];
      sum = fma(load(args.y[row] + choice * width + i, count), splat(share), sum);
    }
    store(args.out[row] + i, sum, count);
  });
}

}  // namespace skainet::SKAINET_BUILD
