// Kernels that choose: the candidates for sampling, and the experts of a mixture.

#include "kernels/functions.h"

namespace skainet::SKAINET_BUILD {
namespace {

// The `count` largest of x, in falling order; the lower index wins a tie. Few values beat the
// smallest one kept, so nearly all the work is one comparison per vector.
void find_largest(const float* x, int size, int count, int32_t* ids, float* top) {
  auto insert = [&](int id, int place) {
    for (; place > 0 && x[id] > top[place - 1]; place--) {
      top[place] = top[place - 1], ids[place] = ids[place - 1];
    }
    top[place] = x[id], ids[place] = id;
  };
  for (int id = 0; id < count; id++) insert(id, id);
  for_vectors(size - count, [&](int i, int n) {
    int start = count + i;
    if (n == kLanes && !any_greater(load(x + start), splat(top[count - 1]))) return;
    for (int id = start; id < start + n; id++) {
      if (x[id] > top[count - 1]) insert(id, count - 1);
    }
  });
}

// The sum of exp((x - largest) * factor), in runs so that small terms are not lost.
float sum_of_exponentials(const float* x, int size, float largest, float factor) {
  constexpr int kRun = 64 * kLanes;
  double total = 0.0;
  for (int start = 0; start < size; start += kRun) {
    Floats sum{};
    for_vectors(min(kRun, size - start), [&](int i, int count) {
      Floats terms = exp((load(x + start + i, count) - largest) * factor);
      sum += lane_numbers() < count ? terms : Floats{};
    });
    total += reduce_sum(sum);
  }
  return static_cast<float>(total);
}

}  // namespace

void candidates(const Candidates& args, const Context& context) {
  int size = args.logits.width;
  parallel_rows(context, context.rows.count, size, [&](int row) {
    const float* logits = args.logits[row];
    find_largest(logits, size, args.ids.width, args.ids[row], args.top[row]);
    float largest = args.top[row][0],
          temperature = args.temperatures ? args.temperatures[row] : 0.0f;
    auto log_total = [&](float factor) {
      return largest * factor + __builtin_logf(sum_of_exponentials(logits, size, largest, factor));
    };
    float* totals = args.totals[row];
    totals[0] = log_total(1.0f);
    totals[1] =
        temperature == 0.0f || temperature == 1.0f ? totals[0] : log_total(1.0f / temperature);
  });
}

void route(const Route& args, const Context& context) {
  int size = args.scores.width, count = args.ids.width;
  parallel_rows(context, context.rows.count, 8 * size, [&](int row) {
    float* shares = args.shares[row];
    find_largest(args.scores[row], size, count, args.ids[row], shares);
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
  parallel_rows(context, context.rows.count, args.y.width, [&](int row) {
    for_vectors(width, [&](int i, int count) {
      Floats sum{};
      for (int choice = 0; choice < args.ids.width; choice++) {
        float share = args.shares[row][choice];
        if (args.scales) share *= args.scales[args.ids[row][choice]];
        sum = fma(load(args.y[row] + choice * width + i, count), splat(share), sum);
      }
      store(args.out[row] + i, sum, count);
    });
  });
}

}  // namespace skainet::SKAINET_BUILD
