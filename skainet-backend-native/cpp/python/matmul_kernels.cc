// Bindings of the kernels that read packed weights: each checks its arrays and appends a call.

#include <tuple>

#include "python/assembly.h"

namespace skainet {
namespace {

// The tuples that _native.pyi names.
using GroupingSpec = std::optional<std::tuple<Array, int, int>>;
using WeightSpec = std::tuple<std::vector<Array>, Encoding, MaybeArray, Array>;
using GateSpec = std::optional<std::tuple<WeightSpec, float, float>>;
using ProjectionSpec = std::tuple<WeightSpec, GateSpec, Function, MaybeArray, Array>;

int most_batches(int n_pairs, int n_experts) { return n_experts + n_pairs / kBlockRows; }

// The scratch holds the count of batches, the pairs, the sort's cursors and the batches.
Grouping read_grouping(Assembly& self, Domain domain, const GroupingSpec& spec,
                       int32_t** cursors = nullptr) {
  if (!spec) return {1, nullptr, nullptr, nullptr};
  const auto& [scratch, n_chosen, n_experts] = *spec;
  require(n_chosen > 0 && n_chosen <= n_experts, "too many experts are chosen");
  int n_pairs = self.capacity(domain) * n_chosen;
  int32_t* ints = self.items<int32_t>(scratch, grouping_size(n_pairs, n_experts));
  if (cursors) *cursors = ints + 1 + n_pairs;
  return {n_chosen, ints, reinterpret_cast<Batch*>(ints + 1 + n_pairs + n_experts), ints + 1};
}

py::ssize_t prepared_bytes(Assembly& self, Domain domain, const Grouping& grouping, Layout layout,
                           int columns) {
  return self.program.kernels.prepared_row_bytes(layout, columns) * self.capacity(domain) *
         grouping.n_chosen;
}

int row_bytes(Assembly& self, Encoding encoding, int columns) {
  int bytes = static_cast<int>(self.program.kernels.row_bytes(encoding, columns));
  require(bytes > 0, "a row is not made of whole blocks");
  return bytes;
}

void group_by_expert(Assembly& self, Domain domain, const Array& ids, const GroupingSpec& spec) {
  require(spec.has_value(), "the grouping is missing");
  GroupByExpert args{};
  args.grouping = read_grouping(self, domain, spec, &args.cursors);
  args.ids = self.matrix<const int32_t>(ids, self.capacity(domain), args.grouping.n_chosen);
  args.n_experts = std::get<2>(*spec);
  self.program.add(domain, args);
}

void prepare(Assembly& self, Domain domain, const Array& x, int columns,
             const MaybeArray& norm_weight, float eps, const GroupingSpec& spec, Layout layout,
             const Array& out) {
  Grouping grouping = read_grouping(self, domain, spec);
  In rows = self.in(domain, x);
  require(rows.width == columns || rows.width == columns * grouping.n_chosen,
          "an input has the wrong width");
  void* prepared =
      self.items<uint8_t>(out, prepared_bytes(self, domain, grouping, layout, columns));
  require(reinterpret_cast<uintptr_t>(prepared) % 64 == 0, "a buffer is not aligned");
  self.program.add(domain, self.program.kernels.prepare,
                   {{rows.data, columns},
                    rows.width != columns,
                    self.vector(norm_weight, columns),
                    eps,
                    grouping,
                    layout,
                    prepared});
}

void matmul(Assembly& self, Domain domain, int columns,
            const std::vector<ProjectionSpec>& projections, const GroupingSpec& spec) {
  require(!projections.empty() && projections.size() <= kMaxProjections, "too many projections");
  Matmul args{};
  args.columns = columns;
  args.grouping = read_grouping(self, domain, spec);
  auto read_weight = [&](const WeightSpec& weight, int rows) -> Weight {
    const auto& [matrices, encoding, bias, activations] = weight;
    bool is_given = matrices.empty() && !spec && !self.given_bytes;
    int n_experts = spec ? std::get<2>(*spec) : 1;
    require(is_given || static_cast<int>(matrices.size()) == n_experts, "an expert is missing");
    int bytes = row_bytes(self, encoding, columns);
    if (is_given) self.given_bytes = py::ssize_t{rows} * bytes;
    std::vector<const uint8_t*> experts;
    for (const Array& matrix : matrices)
      experts.push_back(self.matrix<const uint8_t>(matrix, rows, bytes).data);
    Layout layout = self.program.kernels.layout_for(encoding);
    return {is_given ? &self.given_matrix : self.keep(std::move(experts)), encoding,
            static_cast<size_t>(bytes), self.vector(bias, n_experts * rows),
            self.items<const uint8_t>(
                activations, prepared_bytes(self, domain, args.grouping, layout, columns))};
  };
  for (const auto& [weight, gate, function, residual, out] : projections) {
    Projection& projection = args.projections[args.n_projections++];
    projection.out = self.out(domain, out);
    projection.residual = self.in(domain, residual, projection.out.width);
    int rows = projection.out.width / args.grouping.n_chosen;  // of a matrix; a pair gets as many
    projection.out.width = projection.residual.width = rows;
    projection.weight = read_weight(weight, rows);
    if (gate) {
      const auto& [gate_weight, gain, limit] = *gate;
      projection.gate = read_weight(gate_weight, rows);
      projection.swiglu = {gain, limit};
    }
    projection.function = function;
  }
  self.program.add(domain, args);
}

void embed(Assembly& self, Domain domain, const Array& table, Encoding encoding, const Array& index,
           const Array& out) {
  Out rows = self.out(domain, out);
  int bytes = row_bytes(self, encoding, rows.width);
  const uint8_t* data = self.matrix<const uint8_t>(table, 1, bytes).data;
  const int32_t* indices = self.index(domain, index);
  self.program.step.lookups.emplace(domain, indices,
                                    std::min<py::ssize_t>(INT_MAX, table.shape(0)));
  self.program.add(domain, self.program.kernels.embed,
                   {data, encoding, static_cast<size_t>(bytes), indices, rows});
}

}  // namespace

py::ssize_t grouping_size(int n_pairs, int n_experts) {
  return py::ssize_t{1} + n_pairs + n_experts + 3 * most_batches(n_pairs, n_experts);
}

void define_matmul_kernels(py::class_<Assembly>& program) {
  program.def("group_by_expert", group_by_expert)
      .def("prepare", prepare)
      .def("matmul", matmul)
      .def("embed", embed);
}

}  // namespace skainet
