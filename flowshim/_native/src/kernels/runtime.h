// Threads and memory for the kernels.
#pragma once

#include "array.h"

namespace flowshim {

// A borrowed callable. Unlike std::function it never allocates.
template <class... Args>
class Callback {
 public:
  template <class F>
  Callback(const F& f)
      : target_(&f), call_([](const void* p, Args... args) { (*static_cast<const F*>(p))(args...); }) {}
  void operator()(Args... args) const { call_(target_, args...); }

 private:
  const void* target_;
  void (*call_)(const void*, Args...);
};

void set_thread_count(int count);

// How many threads are worth waking for work that takes as long as `cost` simple operations on one float each.
int threads_for(int64_t cost);

// Calls body(begin, end) on ranges that cover [0, count). No result of a kernel may depend on where the ranges are cut.
void parallel_for(int64_t count, int64_t cost_each, Callback<int64_t, int64_t> body);

// While one exists, the program's other threads may run, if the work is long enough to be worth the change of hands.
class LongWork {
 public:
  static bool is_long(int64_t cost) { return cost >= 1 << 20; }
  explicit LongWork(int64_t cost) : token_(is_long(cost) && let_go ? let_go() : nullptr) {}
  LongWork(const LongWork&) = delete;
  ~LongWork() {
    if (token_) take_back(token_);
  }

  // How the program's lock is given up and taken again. A null token says that it was not given up.
  static void* (*let_go)();
  static void (*take_back)(void*);

 private:
  void* token_;
};

// 64-byte aligned memory. Some large blocks are kept for reuse: fresh pages cost more than most kernels do.
void* allocate(size_t bytes);
void release(void* block, size_t bytes);

template <class T = float>
class Scratch {
 public:
  explicit Scratch(int64_t count) : bytes_(count * sizeof(T)), data_(static_cast<T*>(allocate(bytes_))) {}
  Scratch(const Scratch&) = delete;
  ~Scratch() { release(data_, bytes_); }
  operator T*() const { return data_; }
  T* get() const { return data_; }

 private:
  size_t bytes_;
  T* data_;
};

// An uninitialised contiguous array that owns its memory.
class ScratchArray : public Array {
 public:
  ScratchArray(DType dtype, const Dims& shape)
      : Array(nullptr, dtype, shape), memory_(shape.product() * item_size(dtype)) {
    data = memory_.get();
  }

 private:
  Scratch<char> memory_;
};

}  // namespace flowshim
