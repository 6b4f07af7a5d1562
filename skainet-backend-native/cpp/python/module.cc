// The extension module. _native.pyi, beside the Python sources, gives its types.

#include <pybind11/native_enum.h>

#include "host/builds.h"
#include "host/task_timer.h"
#include "python/assembly.h"

namespace skainet {

#define EMPTY(name) {},
Codebook codebooks[] = {SKAINET_ENCODINGS(EMPTY)};
#undef EMPTY

void define_quantizer(py::module_& module);

namespace {

void set_codebook(Encoding encoding, const std::vector<uint16_t>& entries,
                  const std::array<int8_t, 16>& values) {
  require(entries.size() <= Codebook::kMostEntries, "a codebook has too many entries");
  Codebook& codebook = codebooks[static_cast<int>(encoding)];
  std::copy(entries.begin(), entries.end(), codebook.entries);
  std::copy(values.begin(), values.end(), codebook.values);
}

const Kernels& kernels_named(const std::string& name) { return *usable_build(name).kernels; }

// The items of a contiguous array of at least `bytes`. An `array_t` parameter would call malloc.
template <class T>
T* items_of(py::handle object, size_t bytes) {
  using Typed = py::array_t<T, py::array::c_style>;
  require(py::isinstance<Typed>(object), "an array has the wrong type");
  auto array = py::reinterpret_borrow<Typed>(object);
  require(static_cast<size_t>(array.nbytes()) >= bytes, "an array is too small");
  return array.mutable_data();
}

// Checks the step and a tuning for each kernel.
const Tuning* begin_step(Assembly& self, int n_tokens, int n_outputs, py::handle fields) {
  Program& program = self.program;
  require(!self.given_bytes || self.given_matrix, "the program needs a matrix");
  program.step.rows[0].count = n_tokens;
  program.step.rows[1].count = n_outputs;
  program.step.check();
  const auto* tunings =
      reinterpret_cast<const Tuning*>(items_of<int32_t>(fields, program.size() * sizeof(Tuning)));
  for (const Tuning* each = tunings; each < tunings + program.size(); each++) {
    require(each->threads > 0 && each->task_values > 0, "a tuning is out of range");
  }
  return tunings;
}

auto time_tasks(Assembly& self, int n_tokens, int n_outputs, py::handle fields) {
  const Tuning* tunings = begin_step(self, n_tokens, n_outputs, fields);
  DefaultFloatMode mode;
  std::vector<decltype(TaskTimer::jobs)> kernels;
  for (size_t i = 0; i < self.program.size(); i++) {
    TaskTimer timer;
    self.program.run_kernel(i, timer, tunings[i]);
    kernels.push_back(std::move(timer.jobs));
  }
  return kernels;
}

void run(Assembly& self, int n_tokens, int n_outputs, py::handle fields, py::handle clock) {
  Program& program = self.program;
  int64_t* times =
      clock.is_none() ? nullptr : items_of<int64_t>(clock, program.size() * sizeof *times);
  const Tuning* tunings = begin_step(self, n_tokens, n_outputs, fields);
  // Not a guard: at exit, Python ends a daemon thread where it asks for the GIL again, and that
  // aborts the process if it is inside a destructor.
  PyThreadState* state = PyEval_SaveThread();
  program.run(tunings, times);
  PyEval_RestoreThread(state);
}

void multiply(Assembly& self, int n_tokens, py::handle fields,
              const py::array_t<uint8_t, py::array::c_style>& matrix) {
  require(matrix.size() == self.given_bytes, "the matrix has the wrong size");
  self.given_matrix = matrix.data();
  auto forget = [](const uint8_t** pointer) { *pointer = nullptr; };
  std::unique_ptr<const uint8_t*, decltype(forget)> guard(&self.given_matrix);
  run(self, n_tokens, 0, fields, py::none());
}

void define_enums(py::module_& module) {
  py::native_enum<Encoding> encodings(module, "Encoding", "enum.Enum");
#define ADD(name) encodings.value(#name, Encoding::name);
  SKAINET_ENCODINGS(ADD)
#undef ADD
  encodings.finalize();
  py::native_enum<Function>(module, "Function", "enum.Enum")
      .value("identity", Function::identity)
      .value("silu", Function::silu)
      .value("gelu_tanh", Function::gelu_tanh)
      .value("gelu_erf", Function::gelu_erf)
      .value("sigmoid", Function::sigmoid)
      .value("tanh", Function::tanh)
      .value("softplus", Function::softplus)
      .value("relu2", Function::relu2)
      .finalize();
  py::native_enum<Layout>(module, "Layout", "enum.Enum")
      .value("floats", Layout::floats)
      .value("bfloats", Layout::bfloats)
      .value("q8_per_32", Layout::q8_per_32)
      .value("q8_with_sums", Layout::q8_with_sums)
      .value("q8_with_partials", Layout::q8_with_partials)
      .finalize();
  py::native_enum<Domain>(module, "Domain", "enum.Enum")
      .value("tokens", Domain::tokens)
      .value("outputs", Domain::outputs)
      .finalize();
}

}  // namespace
}  // namespace skainet

// Nothing here relies on the GIL. Threads may share a pool, and use a program one at a time.
PYBIND11_MODULE(_native, module, pybind11::mod_gil_not_used()) {
  using namespace skainet;
  define_enums(module);
#ifdef __clang__
  module.attr("COMPILER") = "clang " __clang_version__;
#else
  module.attr("COMPILER") = "GCC " __VERSION__;
#endif
  module.attr("PAGE_TOKENS") = kPageTokens;
  module.attr("MAX_HEAD_DIM") = kMaxHeadDim;
  module.attr("LOGITS_PER_RUN") = kLogitsPerRun;
  module.attr("MAX_TAPS") = kMaxTaps;
  module.attr("MAX_STATE_HEIGHT") = kMaxStateHeight;
  module.attr("MAX_PROJECTIONS") = kMaxProjections;

  module.def("builds", [] {
    py::dict usable;
    for (const Build& build : builds()) usable[build.name.c_str()] = build.is_usable;
    return usable;
  });
  module.def("layout_for", [](const std::string& build, Encoding encoding) {
    return kernels_named(build).layout_for(encoding);
  });
  module.def("prepared_row_bytes", [](const std::string& build, Layout layout, int columns) {
    return kernels_named(build).prepared_row_bytes(layout, columns);
  });
  module.def("grouping_size", grouping_size);

  module.def("set_codebook", set_codebook);
  module.def("cpu_family", cpu_family);

  py::class_<Pool, std::shared_ptr<Pool>>(module, "Pool")
      .def(py::init<std::vector<std::vector<int>>>());

  py::class_<Assembly> program(module, "Program");
  program.def(py::init([](const std::string& build, std::shared_ptr<Pool> pool, py::object step) {
    require(pool != nullptr, "a program needs a pool");
    return std::make_unique<Assembly>(kernels_named(build), std::move(pool), step);
  }));
  program.def("run", run).def("multiply", multiply).def("time_tasks", time_tasks);
  define_matmul_kernels(program);
  define_other_kernels(program);
  define_quantizer(module);
}
