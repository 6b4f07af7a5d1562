// A program being put together from Python: NumPy arrays become checked pointers, and are kept.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>

#include "host/program.h"

namespace skainet {

namespace py = pybind11;
using Array = py::array;
using MaybeArray = std::optional<py::array>;

class Assembly {
 public:
  Assembly(const Kernels& kernels, std::shared_ptr<Pool> pool, const py::object& step)
      : program(kernels, std::move(pool), read_step(step)) {}

 private:
  std::vector<py::object> kept_;
  std::deque<std::vector<const uint8_t*>> expert_lists_;

 public:
  Program program;
  // The matrix that `multiply` is given, if a matmul was added without one.
  const uint8_t* given_matrix = nullptr;
  py::ssize_t given_bytes = 0;

  int capacity(Domain domain) const { return program.step.capacity[static_cast<int>(domain)]; }

  // At least `size` contiguous items of type T; null for None.
  template <class T>
  T* items(const MaybeArray& array, py::ssize_t size) {
    if (!array) return nullptr;
    require(array->dtype().equal(py::dtype::of<std::remove_const_t<T>>()),
            "an array has the wrong type");
    require(array->flags() & py::array::c_style, "an array is not contiguous");
    require(array->size() >= size, "an array is too small");
    require(std::is_const_v<T> || array->writeable(), "an array is read-only");
    kept_.push_back(*array);
    return static_cast<T*>(const_cast<void*>(array->data()));
  }

  // A matrix of at least `rows` rows, and of `width` columns unless that is 0.
  template <class T>
  Matrix<T> matrix(const MaybeArray& array, py::ssize_t rows, int width = 0) {
    if (!array) return {};
    require(array->ndim() == 2 && array->shape(1) > 0 && array->shape(1) <= INT_MAX,
            "an array is not a matrix");
    require(!width || array->shape(1) == width, "a matrix has the wrong width");
    return {items<T>(array, rows * array->shape(1)), static_cast<int>(array->shape(1))};
  }

  In in(Domain domain, const MaybeArray& array, int width = 0) {
    return matrix<const float>(array, capacity(domain), width);
  }
  Out out(Domain domain, const Array& array, int width = 0) {
    return matrix<float>(array, capacity(domain), width);
  }
  const int32_t* index(Domain domain, const Array& array) {
    return items<const int32_t>(array, capacity(domain));
  }
  const float* vector(const MaybeArray& array, int size) { return items<const float>(array, size); }

  const uint8_t* const* keep(std::vector<const uint8_t*> experts) {
    return expert_lists_.emplace_back(std::move(experts)).data();
  }

 private:
  Step read_step(const py::object& source) {
    Step step{};
    auto ints = [&](const py::object& owner, const char* name, py::ssize_t size) {
      return items<const int32_t>(owner.attr(name).cast<Array>(), size);
    };
    for (int domain = 0; domain < 2; domain++) {
      py::object rows = source.attr(domain ? "outputs" : "tokens");
      int size = step.capacity[domain] = static_cast<int>(py::len(rows.attr("tokens")));
      step.rows[domain] = {0, ints(rows, "positions", size), ints(rows, "sequences", size)};
    }
    step.n_sequences = static_cast<int>(py::len(source.attr("state_slots")));
    step.state_slots = ints(source, "state_slots", step.n_sequences);
    step.n_replayed = ints(source, "n_replayed", step.n_sequences);
    step.n_tentative = ints(source, "n_tentative", step.n_sequences);
    step.selected = ints(source, "selected", step.capacity[1]);
    step.temperatures = vector(source.attr("temperatures").cast<Array>(), step.capacity[1]);
    step.cancelled = ints(source, "cancelled", 1);
    return step;
  }
};

// The int32 that a `Grouping` and its sort take.
py::ssize_t grouping_size(int n_pairs, int n_experts);

void define_matmul_kernels(py::class_<Assembly>& program);
void define_other_kernels(py::class_<Assembly>& program);

}  // namespace skainet
