// OneFlow allocates GPU memory as it launches a kernel, on a thread where a failure aborts. So an op's memory is taken
// from the same pool when the op is issued, where a failure can raise. It goes back as ever, in the stream's order.
#include "gpu_memory.h"

#include <atomic>
#include <chrono>
#include <iomanip>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "../kernels/runtime.h"
#include "adapter.h"
#include "convert.h"
#include "gpu.h"
#include "oneflow/core/vm/vm_sync.h"

#define POOL "7oneflow2vm12BinAllocatorINS0_14ThreadSafeLockEE"
#define PREPARE "_ZN7oneflow2vm11Instruction7PrepareEv"
#define SCRATCH_SIZE "_ZNK7oneflow3one16StatefulOpKernel12InferTmpSizeEPNS_5eager11CallContextEPKNS_7user_op8OpKernelE"

namespace flowshim::gpu {

using of::Maybe;
using of::vm::Allocator;
using of::vm::Instruction;

Maybe<void> stock_allocate(Allocator*, char** memory, size_t bytes) asm("_ZN" POOL "8AllocateEPPcm");
void stock_deallocate(Allocator*, char* memory, size_t bytes) asm("_ZN" POOL "10DeallocateEPcm");
void shrink(Allocator*) asm("_ZN" POOL "6ShrinkEv");
extern void* pool_functions[] asm("_ZTVN" POOL "E");
Maybe<void> stock_prepare(Instruction*) asm(PREPARE);
size_t stock_scratch_size(const void* op, void* call, const void* kernel) asm(SCRATCH_SIZE);
void select_device(int) asm("_ZN7oneflow18SetCudaDeviceIndexEi");
void stock_synchronize(int) asm("_ZN7oneflow15CudaSynchronizeEi");
extern of::VirtualMachine* machine asm("_ZZN7oneflow9SingletonINS_14VirtualMachineEvE7GetPPtrEvE3ptr");

namespace {

constexpr int kMostDevices = 64;
constexpr size_t kMostBehind = size_t(256) << 20;

// The leading members of OneFlow's BinAllocator.
struct Bins {
  void* virtual_table;
  size_t alignment;
  void* backend;
  std::mutex lock;
  size_t reserved;
};

std::string readable(size_t bytes) {
  if (bytes < 1 << 20) return std::to_string(bytes) + " bytes";
  std::ostringstream text;
  text << std::fixed << std::setprecision(2) << bytes / 1048576.0 << " MiB";
  return text.str();
}

// The pool of one GPU's compute stream. A block is dropped once the program is done with it, and freed once the
// scheduler is.
class Pool {
 public:
  std::atomic<Allocator*> bins{nullptr};
  std::atomic<size_t> limit{SIZE_MAX};

  Maybe<void> allocate_now(int device, char** memory, size_t bytes) {
    keep_pace();
    if (try_allocate(memory, bytes)) return Maybe<void>::Ok();
    catch_up();
    if (try_allocate(memory, bytes)) return Maybe<void>::Ok();
    shrink(bins);
    if (try_allocate(memory, bytes)) return Maybe<void>::Ok();
    std::lock_guard<std::mutex> hold(mutex_);
    ++usage_.failures;
    return of::Error::RuntimeError() << kOutOfMemory << " Tried to allocate " << readable(bytes) << " on GPU "
                                     << device << ", where tensors hold " << readable(usage_.allocated) << " of the "
                                     << readable(reserved()) << " that this process has reserved.\n";
  }

  // On the scheduler's threads.
  Maybe<void> allocate_later(char** memory, size_t bytes) {
    std::unique_lock<std::mutex> hold(mutex_);
    if (auto found = scratch_.find(bytes); found != scratch_.end()) {
      *memory = found->second;
      scratch_.erase(found);
      return Maybe<void>::Ok();
    }
    hold.unlock();
    return stock_allocate(bins, memory, bytes);
  }

  void keep_as_scratch(char* memory, size_t bytes) {
    drop(memory);
    std::lock_guard<std::mutex> hold(mutex_);
    scratch_.emplace(bytes, memory);
  }

  void drop(char* memory) {
    std::lock_guard<std::mutex> hold(mutex_);
    auto found = blocks_.find(memory);
    if (found == blocks_.end() || std::exchange(found->second.is_dropped, true)) return;
    usage_.allocated -= found->second.bytes;
    dropped_ += found->second.bytes;
  }

  void free(char* memory, size_t bytes) {
    drop(memory);
    std::lock_guard<std::mutex> hold(mutex_);
    if (auto block = blocks_.extract(memory)) dropped_ -= block.mapped().bytes;
    stock_deallocate(bins, memory, bytes);
  }

  Usage usage() {
    std::lock_guard<std::mutex> hold(mutex_);
    usage_.reserved = reserved();
    return usage_;
  }

  void reset_peaks() {
    std::lock_guard<std::mutex> hold(mutex_);
    usage_.most_allocated = usage_.allocated, usage_.most_reserved = reserved();
  }

 private:
  struct Block {
    size_t bytes;
    bool is_dropped;
  };

  size_t reserved() const { return bins ? reinterpret_cast<const Bins*>(bins.load())->reserved : 0; }

  bool try_allocate(char** memory, size_t bytes) {
    if (usage().allocated + bytes > limit || !stock_allocate(bins, memory, bytes).IsOk()) return false;
    std::lock_guard<std::mutex> hold(mutex_);
    size_t rounded = of::RoundUp(bytes, 512);
    blocks_[*memory] = {rounded, false};
    usage_.most_allocated = std::max(usage_.most_allocated, usage_.allocated += rounded);
    usage_.most_reserved = std::max(usage_.most_reserved, reserved());
    return true;
  }

  // A program that runs far ahead of the scheduler would fill the GPU with what it has dropped. It waits here for
  // kernels to be launched, not for them to end.
  void keep_pace() {
    if (dropped_ <= kMostBehind) return;
    {
      LongWork waiting(INT64_MAX);
      auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
      while (dropped_ > kMostBehind && std::chrono::steady_clock::now() < deadline)
        std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
    if (dropped_ > kMostBehind) catch_up();
  }

  // Scratch that is unclaimed afterwards was for an op that never reached the scheduler.
  void catch_up() {
    of::vm::CurrentRankSync().GetOrThrow();
    std::unique_lock<std::mutex> hold(mutex_);
    auto unclaimed = std::exchange(scratch_, {});
    hold.unlock();
    for (auto [bytes, memory] : unclaimed) free(memory, bytes);
  }

  std::mutex mutex_;
  std::unordered_map<char*, Block> blocks_;
  std::unordered_multimap<size_t, char*> scratch_;
  std::atomic<size_t> dropped_{0};
  Usage usage_{};
};

Pool* const pools = new Pool[kMostDevices];  // never destroyed: tensors outlive static destructors
thread_local size_t last_scratch_size;

Pool* pool_with(const Allocator* bins) {
  Pool* found = std::find_if(pools, pools + kMostDevices, [bins](const Pool& pool) { return pool.bins == bins; });
  return found == pools + kMostDevices ? nullptr : found;
}

Maybe<Pool*> pool_on(of::Symbol<of::Device> device) {
  Pool& pool = pools[device->device_id()];
  if (!pool.bins) pool.bins = JUST(machine->GetVmStream(JUST(of::GetDefaultStreamByDevice(device))))->policy->allocator();
  return &pool;
}

// What a blob takes its memory from, and gives it back to.
struct AtOnce final : Allocator {
  Maybe<void> Allocate(char** memory, size_t bytes) override { return pools[device].allocate_now(device, memory, bytes); }
  void Deallocate(char* memory, size_t bytes) override { pools[device].free(memory, bytes); }
  void DeviceReset() override {}
  int device;
};
AtOnce* const at_once = new AtOnce[kMostDevices];

Maybe<void> allocate(Allocator* bins, char** memory, size_t bytes) {
  Pool* pool = pool_with(bins);
  return pool ? pool->allocate_later(memory, bytes) : stock_allocate(bins, memory, bytes);
}

void deallocate(Allocator* bins, char* memory, size_t bytes) {
  Pool* pool = memory ? pool_with(bins) : nullptr;
  pool ? pool->free(memory, bytes) : stock_deallocate(bins, memory, bytes);
}

size_t scratch_size(const void* op, void* call, const void* kernel) {
  return last_scratch_size = stock_scratch_size(op, call, kernel);
}

// cuDNN is asked for its scratch on the thread's current GPU, so every rank would make a context on the first.
Maybe<void> prepare(Instruction* instruction) {
  const of::Device& device = *instruction->stream->device;
  if (device.enum_type() == of::kCUDA) select_device(device.device_id());
  return stock_prepare(instruction);
}

template <class Function>
void replace_pool_function(Function* stock, Function* replacement) {
  void** slot = pool_functions;
  while (*slot != reinterpret_cast<void*>(stock)) ++slot;
  replace_word(slot, reinterpret_cast<void*>(replacement));
}

}  // namespace

Maybe<void> allocate_result(of::vm::EagerBlobObject& blob) {
  // Each stream has a pool of its own. Only OneFlow's API makes others than the default one.
  auto usual = JUST(of::GetDefaultStreamByDevice(blob.meta->device()));
  if (blob.storage->producer.value_or(usual) != usual) return Maybe<void>::Ok();
  JUST(pool_on(blob.meta->device()));
  JUST(stock_allocate_blob(&blob, &at_once[blob.meta->device()->device_id()]));
  return Maybe<void>::Ok();
}

Maybe<void> reserve_scratch(Instruction& op) {
  last_scratch_size = 0;
  JUST(prepare(&op));
  size_t bytes = last_scratch_size;
  if (!bytes) return Maybe<void>::Ok();
  Pool* pool = JUST(pool_on(op.stream->device));
  if (op.stream->policy->allocator() != pool->bins) return Maybe<void>::Ok();
  char* memory;
  JUST(pool->allocate_now(op.stream->device->device_id(), &memory, bytes));
  pool->keep_as_scratch(memory, bytes);
  return Maybe<void>::Ok();
}

void note_release(const of::vm::EagerBlobObject& blob) {
  if (blob.meta->device()->enum_type() == of::kCUDA)
    pools[blob.meta->device()->device_id()].drop(blob.storage->memory.get());
}

void synchronize(int device) {
  LongWork waiting(INT64_MAX);
  stock_synchronize(device);
}

void watch_pools() {
  for (int device = 0; device < kMostDevices; ++device) at_once[device].device = device;
  replace_pool_function(stock_allocate, allocate);
  replace_pool_function(stock_deallocate, deallocate);
  intercept(SCRATCH_SIZE, reinterpret_cast<void*>(scratch_size));
  intercept(PREPARE, reinterpret_cast<void*>(prepare));
}

Usage usage(int device) { return pools[device].usage(); }
void reset_peaks(int device) { pools[device].reset_peaks(); }
void limit_memory(int device, size_t bytes) { pools[device].limit = bytes; }

}  // namespace flowshim::gpu
