// Settings, counts, and what each thread knows of CUDA.
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>

#include "../simulator.h"

namespace simulator {
namespace {

std::mutex counts_lock;
auto& counts = *new std::map<std::string, long>;  // never destroyed: OneFlow's threads outlive the statics

}  // namespace

int64_t setting(const char* name, int64_t otherwise) {
  const char* value = getenv((std::string("SIMULATED_CUDA_") + name).c_str());
  return value ? atoll(value) : otherwise;
}

bool blanks_allowed() {
  static const bool allowed = setting("BLANKS", 0);
  return allowed;
}

int device_count() {
  static const int devices = setting("DEVICES", 2);
  return devices;
}

size_t device_memory() {
  static const size_t bytes = setting("MEMORY_MIB", 16 << 10) << 20;
  return bytes;
}

void fail(const std::string& why) {
  fprintf(stderr, "FATAL simulated cuda: %s\n", why.c_str());
  abort();
}

void count(const std::string& what) {
  std::lock_guard<std::mutex> hold(counts_lock);
  ++counts[what];
}

ThreadState& this_thread() {
  thread_local ThreadState state;
  return state;
}

// What has happened since the last call, as JSON. Wait for OneFlow's ops first.
SIMULATOR_EXPORT const char* simulated_cuda_counts() {
  static std::string text;
  std::lock_guard<std::mutex> hold(counts_lock);
  text = "{";
  for (auto& [what, number] : counts)
    text += (text.size() > 1 ? ", \"" : "\"") + what + "\": " + std::to_string(number);
  counts.clear();
  return (text += "}").c_str();
}

}  // namespace simulator
