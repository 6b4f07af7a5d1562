// Bindings of the kernels that read no packed weight: each checks its arrays and appends a call.

#include <algorithm>

#include "python/assembly.h"

namespace skainet {
namespace {

bool divides(int part, int whole) { return part > 0 && whole % part == 0; }

Pages read_pages(Assembly& self, const Array& pages, int head_dim, bool is_q8, const Array& tables,
                 int window) {
  require(pages.ndim() == 4 && pages.shape(2) == 2 && pages.size() > 0,
          "a cache is not made of pages");
  require(head_dim > 0 && head_dim <= kMaxHeadDim && window >= 0, "a cache has an unusable shape");
  int n_blocks = (head_dim - 1) / kCacheBlock + 1;
  int part_bytes = kPageTokens * (is_q8 ? head_dim + 2 * n_blocks : 2 * head_dim);
  require(pages.shape(3) == part_bytes, "a cache's pages do not fit its heads");
  Step& step = self.program.step;
  Step::PagePool pool{self.matrix<const int32_t>(tables, step.n_sequences),
                      static_cast<int>(pages.shape(0)), window};
  if (std::find(step.pools.begin(), step.pools.end(), pool) == step.pools.end())
    step.pools.push_back(pool);
  return {self.items<uint8_t>(pages, 0),
          static_cast<int>(pages.shape(1)),
          head_dim,
          part_bytes,
          is_q8,
          pool.tables};
}

States read_states(Assembly& self, Domain domain, const Array& slots, int size, int log_width) {
  require(domain == Domain::tokens, "a recurrence needs every row");
  Step& step = self.program.step;
  Out states = self.matrix<float>(slots, 1, size + kMaxRollback * log_width);
  step.slot_limit = static_cast<int>(std::min<py::ssize_t>(step.slot_limit, slots.shape(0)));
  return {states, size, log_width, step.state_slots, step.n_replayed, step.n_tentative};
}

void rope_angles(Assembly& self, Domain domain, const Array& frequencies, const Array& positions,
                 const Array& axes, int stride, float scale, const Array& out) {
  int n_pairs = static_cast<int>(frequencies.size());
  require(n_pairs > 0 && divides(stride, n_pairs), "RoPE does not fit its frequencies");
  auto by_axis = self.matrix<const int32_t>(positions, 1, self.capacity(domain));
  const int32_t* axis = self.items<const int32_t>(axes, n_pairs);
  for (int i = 0; i < n_pairs; i++) {
    require(axis[i] >= 0 && axis[i] < positions.shape(0), "RoPE has no positions for an axis");
  }
  self.program.add(domain, self.program.kernels.rope_angles,
                   {self.vector(frequencies, n_pairs), by_axis, axis, stride, scale,
                    self.out(domain, out, 4 * n_pairs)});
}

void rope(Assembly& self, Domain domain, const Array& x, const Array& angles, int head_dim,
          int stride, const Array& out) {
  In rows = self.in(domain, x), factors = self.in(domain, angles);
  require(divides(head_dim, rows.width) && factors.width <= 2 * head_dim &&
              divides(stride, factors.width / 4) && factors.width % 4 == 0,
          "RoPE does not fit its heads");
  self.program.add(domain, self.program.kernels.rope,
                   {rows, factors, head_dim, stride, self.out(domain, out, rows.width)});
}

void store_kv(Assembly& self, Domain domain, const Array& k, const Array& v, const Array& pages,
              int head_dim, bool is_q8, const Array& tables, int window) {
  Pages cache = read_pages(self, pages, head_dim, is_q8, tables, window);
  int width = cache.n_heads * cache.head_dim;
  self.program.add(domain, self.program.kernels.store_kv,
                   {self.in(domain, k, width), self.in(domain, v, width), cache});
}

void attend(Assembly& self, Domain domain, const Array& q, const Array& pages, int head_dim,
            bool is_q8, const Array& tables, int window, int reach, const Array& last_visible,
            float scale, float softcap, float growth, int growth_period, const MaybeArray& sinks,
            const MaybeArray& position_bias, const Array& scratch, const Array& out) {
  Pages cache = read_pages(self, pages, head_dim, is_q8, tables, window);
  In queries = self.in(domain, q);
  require(divides(cache.n_heads * cache.head_dim, queries.width), "queries do not fit the cache");
  require(growth_period > 0, "the scale's growth has no period");
  require(reach >= 0, "attention has a negative reach");
  int n_heads = queries.width / head_dim, ahead = reach ? reach : INT_MAX;
  int behind = window ? std::min(window - 1, ahead) : ahead;
  const int32_t* last = self.index(domain, last_visible);
  self.program.step.last_visible.emplace(domain, last);
  self.program.add(domain, self.program.kernels.attend,
                   {queries, cache, behind, ahead, last, scale, softcap, growth, growth_period,
                    self.vector(sinks, n_heads), self.matrix<const float>(position_bias, n_heads),
                    self.items<float>(scratch, 0), static_cast<size_t>(scratch.size()),
                    self.out(domain, out, queries.width)});
}

void norm(Assembly& self, Domain domain, const Array& x, int size, float eps,
          const MaybeArray& weight, const MaybeArray& bias, bool center, const Array& out) {
  In rows = self.in(domain, x);
  require(divides(size, rows.width), "a norm does not fit its rows");
  self.program.add(domain, self.program.kernels.norm,
                   {rows, size, eps, self.vector(weight, size), self.vector(bias, size), center,
                    self.out(domain, out, rows.width)});
}

void elementwise(Assembly& self, Domain domain, const Array& x, const Array& out, float factor,
                 const MaybeArray& weight, const MaybeArray& bias, Function function,
                 const MaybeArray& times, const MaybeArray& plus, const MaybeArray& low,
                 const MaybeArray& high) {
  In rows = self.in(domain, x), factors = self.in(domain, times);
  int width = rows.width;
  require(!times || divides(factors.width, width), "a factor has the wrong width");
  self.program.add(domain, self.program.kernels.elementwise,
                   {rows, self.vector(low, 1), self.vector(high, 1), factor,
                    self.vector(weight, width), self.vector(bias, width), function, factors,
                    self.in(domain, plus, width), self.out(domain, out, width)});
}

void clamped_swiglu(Assembly& self, Domain domain, const Array& gate, const Array& up, float gain,
                    float limit, const Array& out) {
  Out rows = self.out(domain, out);
  self.program.add(
      domain, self.program.kernels.clamped_swiglu,
      {self.in(domain, gate, rows.width), self.in(domain, up, rows.width), {gain, limit}, rows});
}

void slice(Assembly& self, Domain domain, const Array& x, int start, int size, int period,
           const Array& out) {
  In rows = self.in(domain, x);
  require(divides(period, rows.width) && start >= 0 && size > 0 && size <= period - start,
          "a slice does not fit its rows");
  self.program.add(
      domain, self.program.kernels.gather,
      {rows, nullptr, start, size, period, self.out(domain, out, rows.width / period * size)});
}

void select(Assembly& self, const Array& x, const Array& out) {
  In rows = self.in(Domain::tokens, x);
  self.program.add(Domain::outputs, self.program.kernels.gather,
                   {rows, self.program.step.selected, 0, rows.width, rows.width,
                    self.out(Domain::outputs, out, rows.width)});
}

void pool_rows(Assembly& self, const Array& x, const Array& first, const Array& methods,
               const Array& out) {
  In rows = self.in(Domain::tokens, x);
  Out pooled = self.out(Domain::outputs, out);
  require(divides(rows.width, pooled.width), "pooled rows do not fit their result");
  self.program.add(Domain::outputs, self.program.kernels.pool_rows,
                   {rows, self.program.step.selected, self.index(Domain::outputs, first),
                    self.items<const int32_t>(methods, pooled.width / rows.width), pooled});
}

void where(Assembly& self, Domain domain, const Array& condition, const Array& given,
           const Array& otherwise, const Array& out) {
  Out rows = self.out(domain, out);
  self.program.add(domain, self.program.kernels.where,
                   {self.index(domain, condition), self.in(domain, given, rows.width),
                    self.in(domain, otherwise, rows.width), rows});
}

void route(Assembly& self, Domain domain, const Array& scores, const MaybeArray& given,
           bool normalize, const Array& ids, const Array& shares) {
  In rows = self.in(domain, scores);
  auto chosen = self.matrix<int32_t>(ids, self.capacity(domain));
  require(chosen.width <= rows.width, "too many experts are chosen");
  self.program.add(domain, self.program.kernels.route,
                   {rows, self.in(domain, given, rows.width), normalize, chosen,
                    self.out(domain, shares, chosen.width)});
}

void expert_sum(Assembly& self, Domain domain, const Array& y, const Array& ids,
                const Array& shares, const MaybeArray& scales, const Array& out) {
  Out sums = self.out(domain, out);
  auto chosen = self.matrix<const int32_t>(ids, self.capacity(domain));
  self.program.add(
      domain, self.program.kernels.expert_sum,
      {self.in(domain, y, chosen.width * sums.width), chosen, self.in(domain, shares, chosen.width),
       self.vector(scales, chosen.width), sums});
}

void candidates(Assembly& self, Domain domain, const Array& logits, const Array& scratch,
                const Array& ids, const Array& top, const Array& totals) {
  In rows = self.in(domain, logits);
  auto best = self.matrix<int32_t>(ids, self.capacity(domain));
  require(best.width <= rows.width, "there are more candidates than logits");
  const float* temperatures = domain == Domain::outputs ? self.program.step.temperatures : nullptr;
  int n_runs = (rows.width - 1) / kLogitsPerRun + 1;
  self.program.add(domain, self.program.kernels.candidates,
                   {rows, temperatures, self.out(domain, scratch, 3 * n_runs), best,
                    self.out(domain, top, best.width), self.out(domain, totals, 2)});
}

void short_conv(Assembly& self, Domain domain, const Array& x, const Array& weight,
                const Array& slots, const Array& out) {
  In rows = self.in(domain, x), taps = self.matrix<const float>(weight, rows.width);
  require(taps.width > 1 && taps.width <= kMaxTaps, "a convolution has an unusable length");
  States states = read_states(self, domain, slots, (taps.width - 1) * rows.width, rows.width);
  self.program.add(domain, self.program.kernels.short_conv,
                   {rows, taps, states, self.out(domain, out, rows.width)});
}

void delta_rule(Assembly& self, Domain domain, const Array& q, const Array& k, const Array& v,
                const Array& g, const Array& beta, int key_dim, bool tiled, const Array& slots,
                const Array& out) {
  In keys = self.in(domain, k), values = self.in(domain, v), gates = self.in(domain, g);
  require(divides(key_dim, keys.width) && divides(keys.width / key_dim, gates.width) &&
              divides(gates.width, values.width),
          "the delta rule's heads do not fit");
  require(key_dim <= kMaxStateHeight, "the delta rule's keys are too long");
  States states = read_states(self, domain, slots, key_dim * values.width,
                              keys.width + values.width + 2 * gates.width);
  self.program.add(
      domain, self.program.kernels.delta_rule,
      {self.in(domain, q, keys.width), keys, values, gates, self.in(domain, beta, gates.width),
       key_dim, tiled, states, self.out(domain, out, values.width)});
}

void selective_scan(Assembly& self, Domain domain, const Array& x, const Array& dt, const Array& b,
                    const Array& c, const Array& rates, const Array& skip, int state_size,
                    const Array& slots, const Array& out) {
  In values = self.in(domain, x), steps = self.in(domain, dt), keys = self.in(domain, b);
  require(divides(state_size, keys.width) && divides(keys.width / state_size, steps.width) &&
              divides(steps.width, values.width),
          "the scan's heads do not fit");
  require(state_size <= kMaxStateHeight, "the scan's state is too large");
  States states = read_states(self, domain, slots, state_size * values.width,
                              values.width + steps.width + keys.width);
  self.program.add(
      domain, self.program.kernels.selective_scan,
      {values, steps, keys, self.in(domain, c, keys.width), self.vector(rates, steps.width),
       self.vector(skip, steps.width), state_size, states, self.out(domain, out, values.width)});
}

}  // namespace

void define_other_kernels(py::class_<Assembly>& program) {
  using namespace py::literals;
  program.def("rope_angles", rope_angles)
      .def("rope", rope)
      .def("store_kv", store_kv)
      .def("attend", attend)
      .def("norm", norm)
      .def("elementwise", elementwise, "domain"_a, "x"_a, "out"_a, py::kw_only(), "factor"_a = 1.0f,
           "weight"_a = py::none(), "bias"_a = py::none(), "function"_a = Function::identity,
           "times"_a = py::none(), "plus"_a = py::none(), "low"_a = py::none(),
           "high"_a = py::none())
      .def("clamped_swiglu", clamped_swiglu)
      .def("slice", slice)
      .def("select", select)
      .def("pool_rows", pool_rows)
      .def("where", where)
      .def("route", route)
      .def("expert_sum", expert_sum)
      .def("candidates", candidates)
      .def("short_conv", short_conv)
      .def("delta_rule", delta_rule)
      .def("selective_scan", selective_scan);
}

}  // namespace skainet
