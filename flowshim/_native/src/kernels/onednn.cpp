#include "onednn.h"

#include <omp.h>
#include <oneapi/dnnl/dnnl_debug.h>

#include <map>
#include <optional>
#include <stdexcept>
#include <string>

namespace flowshim::onednn {
namespace {

dnnl_stream_t stream() {
  thread_local std::shared_ptr<dnnl_stream> instance = [] {
    dnnl_stream_t made;
    check(dnnl_stream_create(&made, engine(), dnnl_stream_default_flags));
    return std::shared_ptr<dnnl_stream>(made, dnnl_stream_destroy);
  }();
  return instance.get();
}

Layout preferred_layout(const_dnnl_primitive_desc_t description, int role) {
  dnnl_memory_desc_t layout;
  check(dnnl_memory_desc_clone(&layout, dnnl_primitive_desc_query_md(description, dnnl_query_exec_arg_md, role)));
  return Layout(layout, dnnl_memory_desc_destroy);
}

std::shared_ptr<Plan> conversion(const Layout& from, const Layout& to) {
  dnnl_primitive_desc_t description;
  check(dnnl_reorder_primitive_desc_create(&description, from.get(), engine(), to.get(), engine(), attributes()));
  return std::make_shared<Plan>(description, std::vector<Operand>{{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to, true}});
}

}  // namespace

void check(dnnl_status_t status) {
  if (status == dnnl_out_of_memory) throw std::bad_alloc();
  if (status != dnnl_success) throw std::runtime_error(std::string("oneDNN failed: ") + dnnl_status2str(status));
}

dnnl_engine_t engine() {
  static dnnl_engine_t instance = [] {
    dnnl_engine_t made;
    check(dnnl_engine_create(&made, dnnl_cpu, 0));
    return made;
  }();
  return instance;
}

const_dnnl_primitive_attr_t attributes() {
  static dnnl_primitive_attr_t instance = [] {
    dnnl_primitive_attr_t made;
    check(dnnl_primitive_attr_create(&made));
    check(dnnl_primitive_attr_set_scratchpad_mode(made, dnnl_scratchpad_mode_user));
    return made;
  }();
  return instance;
}

Threads::Threads(int64_t multiplications)
    : count(threads_for(multiplications / 16) > 1 ? threads_for(INT64_MAX) : 1),
      previous_(omp_get_max_threads()),
      work_(multiplications / 16) {
  omp_set_num_threads(count);
}

Threads::~Threads() { omp_set_num_threads(previous_); }

Layout strided_layout(const Dims& shape, const Dims& strides) {
  dnnl_dims_t sizes{}, steps{};
  std::copy(shape.begin(), shape.end(), sizes);
  std::copy(strides.begin(), strides.end(), steps);
  dnnl_memory_desc_t layout;
  check(dnnl_memory_desc_create_with_strides(&layout, shape.size(), sizes, dnnl_f32, steps));
  return Layout(layout, dnnl_memory_desc_destroy);
}

Layout plain_layout(const Dims& shape) { return strided_layout(shape, contiguous_strides(shape)); }

Layout any_layout(const Dims& shape) {
  dnnl_dims_t sizes{};
  std::copy(shape.begin(), shape.end(), sizes);
  dnnl_memory_desc_t layout;
  check(dnnl_memory_desc_create_with_tag(&layout, shape.size(), sizes, dnnl_f32, dnnl_format_tag_any));
  return Layout(layout, dnnl_memory_desc_destroy);
}

Plan::Plan(dnnl_primitive_desc_t description, const std::vector<Operand>& operands) {
  std::shared_ptr<dnnl_primitive_desc> owner(description, dnnl_primitive_desc_destroy);
  dnnl_primitive_t primitive;
  check(dnnl_primitive_create(&primitive, description));
  primitive_.reset(primitive, dnnl_primitive_destroy);
  auto add_slot = [&](const Operand& operand) {
    Layout preferred = preferred_layout(description, operand.role);
    dnnl_memory_t memory;
    check(dnnl_memory_create(&memory, preferred.get(), engine(), DNNL_MEMORY_NONE));
    Slot slot{operand.role, operand.is_output, dnnl_memory_desc_get_size(preferred.get()),
              std::shared_ptr<dnnl_memory>(memory, dnnl_memory_destroy), nullptr};
    if (operand.layout && !dnnl_memory_desc_equal(operand.layout.get(), preferred.get())) {
      slot.conversion =
          operand.is_output ? conversion(preferred, operand.layout) : conversion(operand.layout, preferred);
    }
    slots_.push_back(slot);
  };
  for (const Operand& operand : operands) add_slot(operand);
  add_slot({DNNL_ARG_SCRATCHPAD, nullptr});
}

void Plan::run(std::initializer_list<const void*> data) const {
  constexpr size_t kMostSlots = 5;
  std::optional<Scratch<char>> buffers[kMostSlots];
  dnnl_exec_arg_t arguments[kMostSlots];
  for (size_t i = 0; i < slots_.size(); ++i) {
    const Slot& slot = slots_[i];
    const void* address = i < data.size() ? data.begin()[i] : nullptr;
    if (slot.conversion || (i == data.size() && slot.bytes > 0)) {
      char* buffer = buffers[i].emplace(slot.bytes);
      if (slot.conversion && !slot.is_output) slot.conversion->run({address, buffer});
      address = buffer;
    }
    check(dnnl_memory_set_data_handle(slot.memory.get(), const_cast<void*>(address)));
    arguments[i] = {slot.role, slot.memory.get()};
  }
  check(dnnl_primitive_execute(primitive_.get(), stream(), slots_.size(), arguments));
  for (size_t i = 0; i < data.size(); ++i) {
    if (slots_[i].conversion && slots_[i].is_output) slots_[i].conversion->run({buffers[i]->get(), data.begin()[i]});
  }
}

const Plan& cached(const std::vector<int64_t>& key, Callback<std::unique_ptr<Plan>*> make) {
  constexpr size_t kMostPlans = 1024;
  thread_local std::map<std::vector<int64_t>, std::unique_ptr<Plan>> plans;
  if (auto found = plans.find(key); found != plans.end()) return *found->second;
  if (plans.size() >= kMostPlans) plans.clear();
  std::unique_ptr<Plan> plan;
  make(&plan);
  return *(plans[key] = std::move(plan));
}

}  // namespace flowshim::onednn
