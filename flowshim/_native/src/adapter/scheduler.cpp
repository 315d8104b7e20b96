// Runs OneFlow's CPU ops on the thread that issues them. All else (GPUs, ranks, nn.Graph) goes to its scheduler as
// ever. The two meet only in memory that both touch, and there the issuing thread waits.
#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <cstring>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "../kernels/runtime.h"
#include "adapter.h"
#include "convert.h"
#include "gpu.h"
#include "gpu_memory.h"
#include "oneflow/core/vm/vm_sync.h"
#include "oneflow/core/vm_layout.h"
#include "tensor.h"

#define RECEIVE                                                                                                       \
  "_ZN7oneflow14VirtualMachine7ReceiveEPNS_9intrusive4ListINS1_14PtrStructFieldINS_2vm11InstructionENS1_8ListHookEXa" \
  "dL_ZNS5_22main_instruction_hook_EEEEEEE"
#define IS_FORKED "_ZN7oneflow12pthread_fork18IsForkedSubProcessEv"
#define CALL                                                                                                          \
  "_ZN7oneflow19InstructionsBuilder4CallERKSt10shared_ptrINS_3one16StatefulOpKernelEEONS_12small_vectorIS1_INS_2vm15" \
  "EagerBlobObjectEELm4EEESC_RKS1_IKNS2_23GlobalTensorInferResultEERKNS2_19OpExprInterpContextENS_6SymbolINS_6StreamEEE"

namespace flowshim {

using of::Maybe;
Maybe<void> stock_receive(of::VirtualMachine*, of::vm::Link*) asm(RECEIVE);
bool is_forked() asm(IS_FORKED);
using Blobs = llvm::SmallVector<std::shared_ptr<of::vm::EagerBlobObject>, 4>;
Maybe<void> stock_call(void* builder, const void* kernel, Blobs* inputs, Blobs* outputs, const void* global_result,
                       const void* context, of::Symbol<of::Stream>) asm(CALL);
extern "C" int PyGILState_Check();
extern of::VirtualMachine* machine asm("_ZZN7oneflow9SingletonINS_14VirtualMachineEvE7GetPPtrEvE3ptr");

namespace {

using of::vm::Instruction;
using of::vm::Link;

// The memory that instructions on the scheduler may still touch from the host.
class InFlight {
 public:
  bool has(const void* dependence) {
    if (count_ == 0) return false;
    std::lock_guard<std::mutex> lock(mutex);
    return tickets_.count(dependence);
  }
  void add(const List<const void*>& dependences) {
    std::lock_guard<std::mutex> lock(mutex);
    for (const void* dependence : dependences) tickets_[dependence] = ++last_ticket_;
    count_ = tickets_.size();
  }
  void remove(const void* dependence) {
    if (count_ == 0) return;
    std::lock_guard<std::mutex> lock(mutex);
    tickets_.erase(dependence);
    count_ = tickets_.size();
  }
  // A GPU reads page-locked memory long after the scheduler has launched the copy.
  void note_late_reader(int gpu) { late_readers_ |= uint64_t(1) << gpu; }
  // Other threads may add more during the wait.
  void drain() {
    uint64_t covered = last_ticket_, readers = late_readers_;
    of::vm::CurrentRankSync().GetOrThrow();
    for (int gpu = 0; gpu < 64 && readers >> gpu; ++gpu) {
      if (readers >> gpu & 1) gpu::synchronize(gpu);
    }
    std::lock_guard<std::mutex> lock(mutex);
    for (auto entry = tickets_.begin(); entry != tickets_.end();)
      entry = entry->second <= covered ? tickets_.erase(entry) : std::next(entry);
    count_ = tickets_.size();
    if (tickets_.empty()) late_readers_ = 0;
  }

  std::mutex mutex;

 private:
  std::unordered_map<const void*, uint64_t> tickets_;
  std::atomic<uint64_t> last_ticket_{0}, late_readers_{0};
  std::atomic<size_t> count_{0};
};

InFlight& in_flight = *new InFlight;  // never destroyed: tensors outlive static destructors
auto& host_turn = *new std::recursive_mutex;  // OneFlow's CPU stream expects one kernel at a time
of::Symbol<of::Stream> default_host_stream;
const of::vm::Stream* host_stream;
of::vm::Allocator* stock_host_allocator;
bool runs_inline, has_gpus;
thread_local List<const void*> read_by_gpu;  // host memory, by the op that is being issued
thread_local bool asks_for_inline = false;
thread_local std::optional<LongWork>* inline_work = nullptr;

template <class F>
void for_dependences(const Instruction& instruction, F&& f) {
  for (const void* dependence : instruction.policy->reads()) f(dependence);
  for (const void* dependence : instruction.policy->writes()) f(dependence);
}

template <class F>
void for_instructions(Link* list, F&& f) {
  for (Link* link = list->next; link != list; link = link->next) f(*static_cast<Instruction*>(link));
}

bool is_release(const Instruction& instruction) {
  return std::strstr(typeid(*instruction.policy).name(), "ReleaseTensor");
}

Maybe<void> account_for_gpu_memory(Link* list) {
  for (Link* link = list->next; link != list; link = link->next) {
    auto& instruction = *static_cast<Instruction*>(link);
    if (instruction.stream->device->enum_type() != of::kCUDA) continue;
    if (is_release(instruction)) {
      gpu::note_release(*static_cast<const of::vm::ReleasePolicy&>(*instruction.policy).blob);
    } else if (std::strstr(typeid(*instruction.policy).name(), "OpCall")) {
      JUST(gpu::reserve_scratch(instruction));
    }
  }
  return Maybe<void>::Ok();
}

Maybe<void> hand_over(of::VirtualMachine* vm, Link* list) {
  if (has_gpus) JUST(account_for_gpu_memory(list));
  List<const void*> touched = std::exchange(read_by_gpu, {});
  for_instructions(list, [&](const Instruction& instruction) {
    const of::vm::Stream& stream = *instruction.stream;
    if (is_release(instruction)) {
      for_dependences(instruction, [](const void* dependence) { in_flight.remove(dependence); });
    } else if (stream.device->enum_type() == of::kCPU || stream.type != of::StreamType::kCompute) {
      for_dependences(instruction, [&](const void* dependence) { touched.push_back(dependence); });
    }
  });
  if (touched.empty()) return stock_receive(vm, list);
  // Twice, because a full queue lets another thread drain the scheduler before these instructions are on it.
  in_flight.add(touched);
  Maybe<void> outcome = stock_receive(vm, list);
  in_flight.add(touched);
  return outcome;
}

Maybe<void> run_here(of::VirtualMachine* vm, Link* list) {
  std::unique_lock<std::recursive_mutex> turn(host_turn, std::try_to_lock);
  if (!turn) {
    LongWork waiting(INT64_MAX);
    turn.lock();
  }
  struct Work {
    std::optional<LongWork> unlocked;
    std::optional<LongWork>* outer = std::exchange(inline_work, &unlocked);
    ~Work() { inline_work = outer; }
  } work;
  asks_for_inline = true;
  return stock_receive(vm, list);
}

bool is_large(const of::vm::EagerBlobObject& blob) { return blob.meta->shape_->elem_cnt() >= 4 << 20; }

bool frees_large_block(const Instruction& release) {
  return release.stream == host_stream && is_large(*static_cast<const of::vm::ReleasePolicy&>(*release.policy).blob);
}

// The scheduler frees memory when it gets round to it. A program that drops a large tensor counts on the room at once.
Maybe<void> hand_over_and_free(of::VirtualMachine* vm, Link* list) {
  thread_local bool issues_ops = false;  // OneFlow's own threads drop tensors too, and must not wait for themselves
  bool frees = false, must_wait = false;
  for_instructions(list, [&](const Instruction& instruction) {
    if (is_release(instruction)) frees = true, must_wait |= frees_large_block(instruction);
  });
  issues_ops |= !frees;
  Maybe<void> outcome = hand_over(vm, list);
  if (must_wait && issues_ops && outcome.IsOk() && PyGILState_Check()) in_flight.drain();
  return outcome;
}

Maybe<void> receive(of::VirtualMachine* vm, Link* list) {
  if (is_forked()) return stock_receive(vm, list);
  if (!runs_inline) return hand_over_and_free(vm, list);
  bool is_for_host = inline_work || PyGILState_Check(), must_wait = false;
  for_instructions(list, [&](const Instruction& instruction) {
    is_for_host &= instruction.stream == host_stream;
    if (!is_for_host) return;
    for_dependences(instruction, [&](const void* dependence) {
      if (!in_flight.has(dependence)) return;
      if (is_release(instruction)) is_for_host = false;  // nobody will look at that memory again
      must_wait = true;
    });
  });
  if (!is_for_host) return hand_over(vm, list);
  if (must_wait) in_flight.drain();
  return run_here(vm, list);
}

// OneFlow runs a list on the spot if this says that the process was forked. It says so once, to one thread.
bool claims_to_be_forked() { return std::exchange(asks_for_inline, false) || is_forked(); }

// OneFlow's own never gives memory back.
struct HostAllocator final : of::vm::Allocator {
  Maybe<void> Allocate(char** memory, size_t bytes) override {
    try {
      *memory = static_cast<char*>(allocate(bytes));
    } catch (const std::bad_alloc&) {
      return of::Error::OutOfMemoryError() << "not enough memory for " << bytes << " bytes";
    }
    // The size of its result is all that is known here of how long a kernel will take.
    if (inline_work && !*inline_work && LongWork::is_long(bytes)) inline_work->emplace(bytes);
    return Maybe<void>::Ok();
  }
  void Deallocate(char* memory, size_t bytes) override { release(memory, bytes); }
  void DeviceReset() override {}
};

Maybe<bool> allocate_blob(of::vm::EagerBlobObject* blob, of::vm::Allocator* allocator) {
  static auto* ours = new HostAllocator;
  return stock_allocate_blob(blob, allocator == stock_host_allocator ? ours : allocator);
}

// The scheduler aborts when an allocation fails, so large results, and all on a GPU, get their memory here, where that
// can raise.
Maybe<void> allocate_and_call(void* builder, const void* kernel, Blobs* inputs, Blobs* outputs,
                              const void* global_result, const void* context, of::Symbol<of::Stream> stream) {
  Blobs new_on_gpu;
  for (const auto& blob : *outputs) {
    if (blob->storage->producer.has_value()) continue;
    if (stream == default_host_stream) {
      if (!runs_inline && is_large(*blob)) JUST(allocate_blob(blob.get(), stock_host_allocator));
    } else if (blob->meta->device()->enum_type() == of::kCUDA && !is_forked()) {
      new_on_gpu.push_back(blob);
    }
  }
  for (const auto& blob : *inputs) {
    if (stream == default_host_stream || stream->device()->enum_type() != of::kCUDA) break;
    if (blob->meta->device()->enum_type() != of::kCPU) continue;
    read_by_gpu.push_back(blob->dependence.pointer_);
    if (blob->storage->producer.value_or(default_host_stream) != default_host_stream)
      in_flight.note_late_reader(stream->device()->device_id());
  }
  JUST(stock_call(builder, kernel, inputs, outputs, global_result, context, stream));
  for (const auto& blob : new_on_gpu) JUST(gpu::allocate_result(*blob));
  return Maybe<void>::Ok();
}

}  // namespace

void wait_for_scheduler(const void* dependence) {
  if (in_flight.has(dependence) && !is_forked()) in_flight.drain();
}

void forget_dependence(const void* dependence) { in_flight.remove(dependence); }

void take_over_host_stream(bool inline_wanted) {
  auto cpu = of::Device::New("cpu").GetOrThrow();
  default_host_stream = of::GetDefaultStreamByDevice(cpu).GetOrThrow();
  host_stream = machine->GetVmStream(default_host_stream).GetOrThrow();
  stock_host_allocator = host_stream->policy->allocator();
  runs_inline = inline_wanted;
  // OneFlow's own handler, which waits for the scheduler, was registered earlier and so runs later: no lock is taken.
  pthread_atfork(nullptr, nullptr, [] { new (&in_flight) InFlight; });
  intercept(IS_FORKED, reinterpret_cast<void*>(claims_to_be_forked));
  intercept(ALLOCATE_BLOB, reinterpret_cast<void*>(allocate_blob));
  intercept(RECEIVE, reinterpret_cast<void*>(receive));
  if (!runs_inline) intercept(CALL, reinterpret_cast<void*>(allocate_and_call));
}

void gpu::watch_ops() {
  has_gpus = true;
  intercept(CALL, reinterpret_cast<void*>(allocate_and_call));
}

}  // namespace flowshim
