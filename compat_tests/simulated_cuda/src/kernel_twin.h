// Twins of single device kernels, for code whose host part must really run: OneEmbedding's stores move data between
// the GPU, the host and the disk in the middle of an op. Such an op is declared with `HostCode::kAlone`.
#pragma once

#include "twin.h"

namespace simulator {

// One launch of a kernel.
class Launch {
 public:
  Launch(const std::vector<std::string>& types, void** arguments) : types_(types), arguments_(arguments) {}

  template <class T>
  T value(int index) const {
    return *static_cast<T*>(arguments_[index]);
  }
  // An argument that points to memory that the GPU can reach, as a pointer for the host.
  template <class T>
  T* pointer(int index) const {
    return on_host(value<T*>(index));
  }
  // The same, where the elements have the type of one of the template's arguments.
  Array array(int index, int type) const { return array_at(value<void*>(index), type); }
  Array array_at(void* data, int type) const;

  // The template's arguments, as C++ spells them.
  const std::string& type(int index) const { return types_.at(index); }
  size_t size_of(int type) const;

 private:
  const std::vector<std::string>& types_;
  void** arguments_;
};

// `name` is the kernel's, with its named namespaces and without its template arguments.
struct KernelTwin {
  KernelTwin(const std::string& name, void (*compute)(const Launch&));
  // Whether the kernel with this host stub has a twin.
  static bool run(const void* stub, void** arguments);
};

// The bytes that cudaMalloc was asked for, when it gave this pointer.
size_t allocation_size(const void* pointer);

}  // namespace simulator
