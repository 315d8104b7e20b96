// The little of oneDNN's C interface that the kernels need, with ownership and errors handled.
#pragma once

#include <oneapi/dnnl/dnnl.h>

#include <memory>
#include <vector>

#include "runtime.h"

namespace flowshim::onednn {

void check(dnnl_status_t status);
dnnl_engine_t engine();

// oneDNN asks OpenMP how many threads to use. The setting is put back, since other libraries read it too.
class Threads {
 public:
  explicit Threads(int64_t multiplications);
  Threads(const Threads&) = delete;
  ~Threads();
  const int count;

 private:
  int previous_;
  LongWork work_;
};

using Layout = std::shared_ptr<dnnl_memory_desc>;
Layout strided_layout(const Dims& shape, const Dims& strides);
Layout plain_layout(const Dims& shape);
Layout any_layout(const Dims& shape);  // left to oneDNN

// Attributes that leave scratch memory to us, so that threads may run primitives at the same time.
const_dnnl_primitive_attr_t attributes();

struct Operand {
  int role;  // DNNL_ARG_...
  Layout layout;
  bool is_output = false;
};

// A primitive, with the conversions between the caller's layouts and the ones that it prefers.
class Plan {
 public:
  Plan(dnnl_primitive_desc_t description, const std::vector<Operand>& operands);  // takes `description`
  void run(std::initializer_list<const void*> data) const;                        // in the order of the operands

 private:
  struct Slot {
    int role;
    bool is_output;
    size_t bytes;
    std::shared_ptr<dnnl_memory> memory;
    std::shared_ptr<Plan> conversion;
  };
  std::shared_ptr<dnnl_primitive> primitive_;
  std::vector<Slot> slots_;  // the scratch memory is the last
};

// Making a plan generates machine code, so each thread keeps those that it used lately.
const Plan& cached(const std::vector<int64_t>& key, Callback<std::unique_ptr<Plan>*> make);

}  // namespace flowshim::onednn
