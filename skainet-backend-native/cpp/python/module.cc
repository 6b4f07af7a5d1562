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
  py::gil_scoped_release unlocked;
  program.run(times);
}

void define_enums(py::module_& module) {
#define VALUE(name) value(#name, Named::name)
  {
    using Named = Encoding;
    py::native_enum<Named>(module, "Encoding", "enum.Enum")
        .VALUE(F32)
        .VALUE(F16)
        .VALUE(BF16)
        .VALUE(Q8_0)
        .VALUE(Q4_0)
        .VALUE(Q4_1)
        .VALUE(Q5_0)
        .VALUE(Q5_1)
        .VALUE(Q2_K)
        .VALUE(Q3_K)
        .VALUE(Q4_K)
        .VALUE(Q5_K)
        .VALUE(Q6_K)
        .VALUE(IQ4_NL)
        .VALUE(IQ4_XS)
        .VALUE(MXFP4)
        .finalize();
  }
  {
    using Named = Function;
    py::native_enum<Named>(module, "Function", "enum.Enum")
        .VALUE(identity)
        .VALUE(silu)
        .VALUE(gelu_tanh)
        .VALUE(gelu_erf)
        .VALUE(sigmoid)
        .VALUE(tanh)
        .VALUE(softplus)
        .finalize();
  }
  {
    using Named = Layout;
    py::native_enum<Named>(module, "Layout", "enum.Enum")
        .VALUE(floats)
        .VALUE(bfloats)
        .VALUE(q8_per_32)
        .VALUE(q8_per_256)
        .finalize();
  }
  {
    using Named = Domain;
    py::native_enum<Named>(module, "Domain", "enum.Enum").VALUE(tokens).VALUE(outputs).finalize();
  }
#undef VALUE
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
