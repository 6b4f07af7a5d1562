// Bindings of the quantiser's kernels, which run at once and belong to no program.

#include <map>
#include <utility>

#include "host/builds.h"
#include "python/assembly.h"
#include "quantize_api.h"

namespace skainet {

#define BUILD(space, name)                       \
  namespace space {                              \
  extern const QuantizeKernels kQuantizeKernels; \
  }
#include "builds.inc"
#undef BUILD

namespace {

template <class T>
using Dense = py::array_t<T, py::array::c_style>;

const QuantizeKernels& quantize_kernels_of(const std::string& build) {
  static const std::map<std::string, const QuantizeKernels*> all = {
#define BUILD(space, name) {name, &space::kQuantizeKernels},
#include "builds.inc"
#undef BUILD
  };
  return *all.at(usable_build(build).name);
}

int checked_span(py::ssize_t span) {
  require(span > 0 && span <= kMaxSpan && span % kMaxGroup == 0, "a span has the wrong size");
  return static_cast<int>(span);
}

// The grid points into `pieces`.
Grid read_grid(const py::object& source, const Dense<int32_t>& pieces) {
  auto number = [&](const char* name) { return source.attr(name).cast<int>(); };
  Grid grid{};
  grid.block_size = number("block_size"), grid.block_bytes = number("block_bytes");
  grid.group_size = number("group_size"), grid.most_multiple = number("most_multiple");
  grid.top = number("top"), grid.zero = number("zero"), grid.has_offset = number("has_offset");
  require((grid.group_size == 16 || grid.group_size == kMaxGroup) &&
              grid.block_size == (grid.most_multiple ? kMaxSpan : grid.group_size) &&
              grid.block_bytes > 0 && grid.block_bytes <= kMaxBlockBytes,
          "a grid has the wrong sizes");
  auto levels = source.attr("levels").cast<std::vector<uint8_t>>();
  auto thresholds = source.attr("thresholds").cast<std::vector<uint8_t>>();
  if ((grid.is_uneven = !levels.empty())) {
    require(levels.size() == 16 && thresholds.size() == 16, "a grid has the wrong levels");
    std::copy_n(levels.begin(), 16, grid.levels);
    std::copy_n(thresholds.begin(), 16, grid.thresholds);
  }
  grid.pieces = reinterpret_cast<const Piece*>(pieces.data());
  grid.n_pieces = static_cast<int>(pieces.nbytes() / sizeof(Piece));
  for (const Piece* each = grid.pieces; each < grid.pieces + grid.n_pieces; each++) {
    require(each->field >= 0 && each->field < grid.block_size + kFields && each->position >= 0 &&
                each->position < 8 * grid.block_bytes,
            "a piece is outside its block");
  }
  return grid;
}

void check_order(const Dense<int32_t>& order, int span) {
  for (const int32_t* part = order.data(); part < order.data() + order.size(); part += span) {
    bool is_seen[kMaxSpan] = {};
    for (int i = 0; i < span; i++) {
      require(part[i] >= 0 && part[i] < span && !std::exchange(is_seen[part[i]], true),
              "an order is no permutation");
    }
  }
}

class Quantizer {
 public:
  Quantizer(const std::string& build, std::shared_ptr<Pool> pool, int threads)
      : kernels_(quantize_kernels_of(build)), pool_(std::move(pool)), threads_(threads) {
    require(pool_ && threads > 0, "a quantiser needs a pool and a thread");
  }

  Dense<float> encode(const py::object& description, const Dense<float>& trials,
                      const Dense<uint8_t>& rows, Encoding encoding, const Dense<float>& importance,
                      const Dense<int32_t>& order, const std::optional<Dense<float>>& feedback,
                      Dense<uint8_t> out) {
    auto pieces = description.attr("pieces").cast<Dense<int32_t>>();
    Grid grid = read_grid(description, pieces);
    int span = checked_span(order.shape(1));
    py::ssize_t n_rows = rows.shape(0), columns = order.size();
    require(encoding == Encoding::F32 || encoding == Encoding::F16 || encoding == Encoding::BF16,
            "the rows are not dense");
    require(span % grid.block_size == 0 && n_rows * columns <= INT_MAX &&
                rows.size() == n_rows * columns * (encoding == Encoding::F32 ? 4 : 2) &&
                importance.size() == columns && (!feedback || feedback->size() == columns * span) &&
                out.size() == n_rows * columns / grid.block_size * grid.block_bytes,
            "an array has the wrong size");
    check_order(order, span);
    Dense<float> errors({columns / span, n_rows});
    run(kernels_.encode,
        {grid, reinterpret_cast<const Trial*>(trials.data()), static_cast<int>(trials.size() / 2),
         rows.data(), encoding, static_cast<int>(n_rows), static_cast<int>(columns), span,
         importance.data(), order.data(), feedback ? feedback->data() : nullptr, out.mutable_data(),
         errors.mutable_data()});
    return errors;
  }

  void add_moments(const Dense<float>& x, Dense<float> moments) {
    require(moments.size() > 0, "there are no moments");
    int columns = static_cast<int>(x.shape(1)), span = checked_span(columns / moments.shape(0));
    require(columns % span == 0 && 2 * moments.size() == x.shape(1) * (span + 1),
            "the moments do not fit");
    run(kernels_.add_moments,
        {{x.data(), columns}, static_cast<int>(x.shape(0)), span, moments.mutable_data()});
  }

  void factor(Dense<float> matrices) {
    int span = checked_span(matrices.shape(2));
    require(matrices.shape(1) == span, "the matrices are not square");
    run(kernels_.factor, {matrices.mutable_data(), static_cast<int>(matrices.shape(0)), span});
  }

 private:
  template <class Args>
  void run(Kernel<Args> kernel, const Args& args) {
    static const int32_t never_cancelled = 0;
    Tuning tuning{};
    tuning.threads = threads_;
    PyThreadState* state = PyEval_SaveThread();  // not a guard: see `run` in module.cc
    {
      Pool::Turn turn(*pool_, threads_);
      DefaultFloatMode mode;
      kernel(args, {{}, pool_.get(), tuning, &never_cancelled});
    }
    PyEval_RestoreThread(state);
  }

  const QuantizeKernels& kernels_;
  std::shared_ptr<Pool> pool_;
  int threads_;
};

}  // namespace

void define_quantizer(py::module_& module) {
  py::class_<Quantizer>(module, "Quantizer")
      .def(py::init<const std::string&, std::shared_ptr<Pool>, int>())
      .def("encode", &Quantizer::encode)
      .def("add_moments", &Quantizer::add_moments)
      .def("factor", &Quantizer::factor);
}

}  // namespace skainet
