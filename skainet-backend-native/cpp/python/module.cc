// The extension module. _native.pyi, beside the Python sources, documents it.

#include <pybind11/native_enum.h>

#include "host/builds.h"
#include "python/assembly.h"

namespace skainet {
namespace {

const Kernels& kernels_named(const std::string& name) {
  for (const Build& build : builds()) {
    if (build.name == name && build.is_usable) return *build.kernels;
  }
  throw std::invalid_argument("the build " + name + " cannot run here");
}

void run(Assembly& self, int n_tokens, int n_outputs,
         std::optional<py::array_t<int64_t, py::array::c_style>> clock) {
  Program& program = self.program;
  require(!clock || static_cast<size_t>(clock->size()) >= program.size(), "the clock is too small");
  int64_t* times = clock ? clock->mutable_data() : nullptr;
  program.step.rows[0].count = n_tokens;
  program.step.rows[1].count = n_outputs;
  program.step.check();
  program.pool().adopt();
  // Not a guard: at exit, Python ends a daemon thread where it asks for the GIL again, and that
  // aborts the process if it is inside a destructor.
  PyThreadState* state = PyEval_SaveThread();
  program.run(times);
  PyEval_RestoreThread(state);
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

PYBIND11_MODULE(_native, module) {
  using namespace skainet;
  define_enums(module);
  module.attr("PAGE_TOKENS") = kPageTokens;
  module.attr("MAX_HEAD_DIM") = kMaxHeadDim;
  module.attr("MAX_TAPS") = kMaxTaps;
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

  py::class_<Pool, std::shared_ptr<Pool>>(module, "Pool").def(py::init([](int threads) {
    require(threads > 0, "a pool needs a thread");
    return std::make_shared<Pool>(threads);
  }));

  py::class_<Assembly> program(module, "Program");
  program.def(py::init([](const std::string& build, std::shared_ptr<Pool> pool, py::object step) {
    require(pool != nullptr, "a program needs a pool");
    return std::make_unique<Assembly>(kernels_named(build), std::move(pool), step);
  }));
  program.def("run", run, py::arg("n_tokens"), py::arg("n_outputs"), py::arg("clock").noconvert());
  define_matmul_kernels(program);
  define_other_kernels(program);
}
