// Answers OneFlow's search for a kernel. The real CUDA registry is asked first, so what a GPU lacks fails here too.
#include <fnmatch.h>

#include "kernel.h"
#include "oneflow/core/framework/user_op_registry_manager.h"

namespace simulator {
namespace {

using Entry = op::OpKernelRegistryResult;
using Lookup = of::Maybe<const Entry*>(op::UserOpRegistryMgr*, const std::string&, const op::KernelRegContext&);
Lookup* stock_lookup;

auto& twins() {
  static auto& by_op = *new std::map<std::string, const Twin*>;
  return by_op;
}

// The best of OneFlow's own CPU kernels. Those of flowshim's plugin have a higher priority, and are left out.
const Entry* cpu_entry(const std::string& name, const op::KernelRegContext& query) {
  if (name.rfind("layer_norm", 0) == 0) return nullptr;  // registered for the CPU, but not written
  const Entry* best = nullptr;
  for (const Entry& entry : op::UserOpRegistryMgr::Get().op_kernel_reg_result_.at(name)) {
    bool is_better = entry.priority <= op::kKernelPriorityOptimized && (!best || entry.priority > best->priority);
    if (is_better && entry.is_matched_hob->get(AsCpu<op::KernelRegContext>(query))) best = &entry;
  }
  return best;
}

bool has_host_code(const std::string& name, const Twin* twin) {
  static const bool wanted = setting("HOST_CODE", 1);
  if (twin && twin->host_code == HostCode::kAlone) return true;
  bool needs_cudnn = !fnmatch("@(conv|deconv|normalization|grid_sample|tf_)*", name.c_str(), FNM_EXTMATCH);
  static const bool with_convolutions = setting("CONVOLUTIONS", 0);
  if (with_convolutions && name.rfind("conv", 0) == 0) return true;
  return wanted && !needs_cudnn && !(twin && twin->host_code == HostCode::kSkip);
}

size_t scratch_bytes(op::InferContext* context, const Entry* cuda, const Entry* cpu) {
  bool half = false;  // the CPU's kernel then works on values of twice the size
  for (const auto& [input, index] : context->inputs()) half |= is_half(context->InputDType(input, index));
  return std::max(cuda ? cuda->infer_tmp_size_fn(context) : 0, cpu ? cpu->infer_tmp_size_fn(context) << half : 0);
}

of::Maybe<const Entry*> lookup(op::UserOpRegistryMgr* registry, const std::string& name,
                               const op::KernelRegContext& query) {
  auto found = stock_lookup(registry, name, query);
  bool only_moves = !fnmatch("@(copy|copy_hd|eager_ccl_*|send|recv)", name.c_str(), FNM_EXTMATCH);
  if (!found.IsOk() || query.device_type() != of::kCUDA || only_moves) return found;
  const Entry *cuda = found.Data_YouAreNotAllowedToCallThisFuncOutsideThisFile(), *cpu = cpu_entry(name, query);
  const Twin* twin = Twin::find(name);
  if (!cpu && !twin && !blanks_allowed())
    return of::Error::RuntimeError() << "not simulated: " << name << " has no CPU twin for these dtypes";
  const Entry* rehearsed = has_host_code(name, twin) ? cuda : nullptr;

  auto* entry = new Entry(*cuda);
  entry->create_fn = [=] {
    return new Kernel(rehearsed ? rehearsed->create_fn() : nullptr, cpu ? cpu->create_fn() : nullptr, twin);
  };
  entry->need_temp_storage = true;
  entry->infer_tmp_size_fn = [=](op::InferContext* context) { return scratch_bytes(context, rehearsed, cpu); };
  auto matches = of::hob::make_custom("simulated", [=](const op::KernelRegContext& next) {
    return cuda->is_matched_hob->get(next) && cpu_entry(cuda->op_type_name, next) == cpu;
  });
  entry->is_matched_hob = std::make_shared<decltype(matches)>(matches);
  return entry;
}

const StandIn stand_in(
    "_ZN7oneflow7user_op17UserOpRegistryMgr25GetOpKernelRegistryResultERKSsRKNS0_16KernelRegContextE",
    lookup, &stock_lookup);

}  // namespace

Twin::Twin(const std::string& op, std::function<void(Call&)> compute, HostCode host_code)
    : compute(std::move(compute)), host_code(host_code) {
  if (!twins().emplace(op, new Twin(*this)).second) fail("two twins for " + op);
}

const Twin* Twin::find(const std::string& op) {
  auto found = twins().find(op);
  return found == twins().end() ? nullptr : found->second;
}

}  // namespace simulator
